"""An encoder and a classifier, joined into the network that is trained and exported."""

from torch import Tensor, nn

from hedgerow.detectors.capsules.classifiers import make_classifier
from hedgerow.detectors.capsules.encoders import AutoEncoder, Unencoded
from hedgerow.detectors.settings import CapsuleSettings

_SPREAD = 3.0  # classes part at fine differences, which ELU resolves sooner on wide inputs


class Pipeline(nn.Module):
    """The farm runs `encode`, and the service runs `classify`."""

    def __init__(
        self, encoder: str, classifier: str, sample: Tensor, classes: int, settings: CapsuleSettings
    ) -> None:
        """`sample` is (rows, inputs) from the training rows."""
        super().__init__()
        inputs = sample.shape[1]
        self.encoder = (
            AutoEncoder(inputs, settings, capsules="c" in encoder, sparse="s" in encoder)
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

    def centred(self, x: Tensor) -> Tensor:
        return (x - self.centre) * self.gain

    def encode(self, x: Tensor) -> Tensor:
        code: Tensor = self.encoder(self.centred(x))
        return code

    def classify(self, code: Tensor) -> Tensor:
        """(rows, classes) logits."""
        logits: Tensor = self.output(self.classifier(code.reshape(-1, *self.shape)))
        return logits

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.encode(x))
