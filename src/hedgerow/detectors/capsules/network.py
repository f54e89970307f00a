"""An encoder and a classifier, joined into the network that is trained and exported."""

import torch
from torch import Tensor, nn

from hedgerow.detectors.capsules.classifiers import make_classifier
from hedgerow.detectors.capsules.encoders import AutoEncoder, Unencoded
from hedgerow.detectors.settings import CapsuleSettings

_SPREAD = 3.0  # classes part at fine differences, which ELU resolves sooner on wide inputs


class Waves(nn.Module):
    """Cosines of each column, an octave apart, which let a network part values that lie close."""

    def __init__(self, waves: int) -> None:
        super().__init__()
        self.rates: Tensor
        self.register_buffer("rates", 2 * torch.pi * 2.0 ** torch.arange(waves))

    def forward(self, x: Tensor) -> Tensor:
        return (x[:, :, None] * self.rates).cos().flatten(1)


class Pipeline(nn.Module):
    """The farm runs `encode`, and the service runs `classify`."""

    def __init__(
        self, encoder: str, classifier: str, sample: Tensor, classes: int, settings: CapsuleSettings
    ) -> None:
        """`sample` is (rows, inputs) from the training rows."""
        super().__init__()
        columns = sample.shape[1]
        self.waves = Waves(settings.waves) if settings.waves else None
        inputs = columns * (1 + (settings.waves or 0))
        self.encoder = (
            AutoEncoder(inputs, columns, settings, capsules="c" in encoder, sparse="s" in encoder)
            if encoder
            else Unencoded(inputs, settings)
        )
        self.shape = self.encoder.steps, self.encoder.step_width
        self.classifier = make_classifier(classifier, *self.shape, settings.nodes)
        self.output = nn.Sequential(
            nn.Dropout(settings.dropout), nn.Linear(settings.nodes, classes)
        )
        # A fixed change of units that the first layer could absorb. It only speeds up training.
        self.centre: Tensor
        self.gain: Tensor
        self.register_buffer("centre", sample.mean(dim=0))
        self.register_buffer("gain", _SPREAD / sample.std(dim=0).clamp(min=0.1))

    def inputs(self, x: Tensor) -> Tensor:
        """What the encoder's first layer reads."""
        centred = (x - self.centre) * self.gain
        return torch.cat([centred, self.waves(x)], 1) if self.waves else centred

    def encode(self, x: Tensor) -> Tensor:
        code: Tensor = self.encoder(self.inputs(x))
        return code

    def classify(self, code: Tensor) -> Tensor:
        """(rows, classes) logits."""
        steps = (code / self.encoder.code_scale).reshape(-1, *self.shape)
        logits: Tensor = self.output(self.classifier(steps))
        return logits

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.encode(x))
