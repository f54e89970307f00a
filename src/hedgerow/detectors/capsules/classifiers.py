"""The AGRU (section 3.6) and the networks that the paper compares it with (section 4.6).

Each reads (rows, steps, width) and gives (rows, nodes).
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from hedgerow.detectors.capsules.encoders import dense

State = tuple[Tensor, Tensor]
"""The hidden state, and the memory that only an LSTM uses."""

_MOGRIFIER_ROUNDS = 5


class Rnn(nn.Module):
    def __init__(self, width: int, nodes: int) -> None:
        super().__init__()
        self.layer = nn.Linear(nodes + width, nodes)

    def forward(self, y: Tensor, s: Tensor, memory: Tensor) -> State:
        return self.layer(torch.cat([s, y], 1)).tanh(), memory


class Gru(nn.Module):
    """Equations 17 to 20. PyTorch's own GRU applies the reset gate after the weights."""

    def __init__(self, width: int, nodes: int) -> None:
        super().__init__()
        self.reset, self.update, self.candidate = (
            nn.Linear(nodes + width, nodes) for _ in range(3)
        )

    def from_zeros(self, y: Tensor) -> Tensor:
        """The first step. Its state is all zeros, so most of the products can be left out."""
        update, candidate = (
            linear(y, layer.weight[:, layer.out_features :], layer.bias)
            for layer in (self.update, self.candidate)
        )
        return update.sigmoid() * candidate.tanh()

    def forward(self, y: Tensor, s: Tensor, memory: Tensor) -> State:
        both = torch.cat([s, y], 1)
        reset, update = self.reset(both).sigmoid(), self.update(both).sigmoid()
        candidate = self.candidate(torch.cat([reset * s, y], 1)).tanh()
        return s + update * (candidate - s), memory


class Lstm(nn.Module):
    def __init__(self, width: int, nodes: int) -> None:
        super().__init__()
        self.nodes, self.gates = nodes, nn.Linear(nodes + width, 4 * nodes)

    def forward(self, y: Tensor, s: Tensor, memory: Tensor) -> State:
        admit, keep, candidate, show = self.gates(torch.cat([s, y], 1)).split([self.nodes] * 4, 1)
        memory = keep.sigmoid() * memory + admit.sigmoid() * candidate.tanh()
        return show.sigmoid() * memory.tanh(), memory


class Mogrifier(Lstm):
    """An LSTM whose input and state first gate each other in turns."""

    def __init__(self, width: int, nodes: int) -> None:
        super().__init__(width, nodes)
        shapes = [
            (width, nodes) if turn % 2 else (nodes, width) for turn in range(_MOGRIFIER_ROUNDS)
        ]
        self.turns = nn.ModuleList(nn.Linear(*shape, bias=False) for shape in shapes)

    def forward(self, y: Tensor, s: Tensor, memory: Tensor) -> State:
        for turn, gate in enumerate(self.turns):
            if turn % 2:
                s = 2 * gate(y).sigmoid() * s
            else:
                y = 2 * gate(s).sigmoid() * y
        return super().forward(y, s, memory)


class Attention(nn.Module):
    """Equations 22 to 25, on (rows, steps, nodes) hidden states."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.score, self.combine = nn.Linear(nodes, 1), nn.Linear(2 * nodes, nodes, bias=False)

    def forward(self, states: Tensor) -> Tensor:
        # Multiplied and summed by hand: a one-column product is slower, and rounds by batch size.
        scores = ((states * self.score.weight[0]).sum(dim=2) + self.score.bias).tanh()
        context = (scores.softmax(dim=1)[:, :, None] * states).sum(dim=1)
        attended: Tensor = self.combine(torch.cat([context, states[:, -1]], 1)).tanh()
        return attended


class Recurrent(nn.Module):
    def __init__(
        self,
        cell: Callable[[int, int], nn.Module],
        steps: int,
        width: int,
        nodes: int,
        attends: bool,
    ) -> None:
        super().__init__()
        self.cell, self.steps = cell(width, nodes), steps
        self.attention = Attention(nodes) if attends else None
        self.blank: Tensor
        self.register_buffer("blank", torch.zeros(width, nodes))

    def forward(self, sequence: Tensor) -> Tensor:
        # Zeros for each row, by an operator that a model file is allowed to hold.
        s = memory = sequence[:, 0].detach() @ self.blank
        states = []
        for step in range(self.steps):
            if step == 0 and isinstance(self.cell, Gru):
                s = self.cell.from_zeros(sequence[:, 0])
            else:
                s, memory = self.cell(sequence[:, step], s, memory)
            states.append(s)
        return self.attention(torch.stack(states, 1)) if self.attention else s


class Transformer(nn.Module):
    """One encoder block with one head and learned positions."""

    def __init__(self, steps: int, width: int, nodes: int) -> None:
        super().__init__()
        self.embed, self.scale = nn.Linear(width, nodes), nodes**-0.5
        self.position = nn.Parameter(0.02 * torch.randn(steps, nodes))
        self.query, self.key, self.value = (nn.Linear(nodes, nodes) for _ in range(3))
        self.feed = nn.Sequential(nn.Linear(nodes, nodes), nn.ReLU(), nn.Linear(nodes, nodes))
        self.norm1, self.norm2 = nn.LayerNorm(nodes), nn.LayerNorm(nodes)

    def forward(self, sequence: Tensor) -> Tensor:
        x = self.embed(sequence) + self.position
        weights = (self.query(x) @ self.key(x).transpose(1, 2) * self.scale).softmax(dim=2)
        x = self.norm1(x + weights @ self.value(x))
        mixed: Tensor = self.norm2(x + self.feed(x))
        return mixed


class Convolutional(nn.Module):
    """Two convolutions along the capsules' coordinates, with one channel for each capsule."""

    def __init__(self, steps: int, width: int, nodes: int) -> None:
        super().__init__()
        channels = max(1, nodes // 4)
        self.layers = nn.Sequential(
            *(nn.Conv1d(steps, channels, 3, padding=1), nn.ReLU()),
            *(nn.Conv1d(channels, channels, 3, padding=1), nn.ReLU()),
            nn.Flatten(),
            dense([channels * width, nodes], nn.ReLU),
        )

    def forward(self, sequence: Tensor) -> Tensor:
        read: Tensor = self.layers(sequence)
        return read


_RECURRENT = {
    "agru": (Gru, True),
    "rnn": (Rnn, False),
    "lstm": (Lstm, False),
    "alstm": (Lstm, True),
    "mogrifier": (Mogrifier, False),
}


def make_classifier(name: str, steps: int, width: int, nodes: int) -> nn.Module:
    if name == "dnn":
        return nn.Sequential(nn.Flatten(), dense([steps * width, nodes, nodes, nodes], nn.ReLU))
    if name == "cnn":
        return Convolutional(steps, width, nodes)
    if name == "transformer":
        then = make_classifier("alstm", steps, nodes, nodes)
        return nn.Sequential(Transformer(steps, width, nodes), then)
    cell, attends = _RECURRENT[name]
    return Recurrent(cell, steps, width, nodes, attends)
