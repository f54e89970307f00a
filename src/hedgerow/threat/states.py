"""How a connection's state can change when its sender closes it differently."""

from collections.abc import Mapping
from typing import NamedTuple

CLOSINGS = ("with FIN", "with RST", "never")


class Dialect(NamedTuple):
    """One meter's states, in lower case. Proofs use the groups, and attacks the closings."""

    unanswered: tuple[str, ...]
    rejected: tuple[str, ...]
    answered: tuple[str, ...]
    closed: Mapping[str, tuple[str, str, str]]  # a TCP flow's state after each of CLOSINGS


DIALECTS = {
    "zeek state": Dialect(
        unanswered=("s0", "rstos0", "sh", "oth"),
        rejected=("rej",),
        # Zeek gives the first four to a flow whose handshake it missed, though replies came.
        answered=(
            "s0",
            "rstos0",
            "sh",
            "oth",
            "sf",
            "s1",
            "s2",
            "s3",
            "rsto",
            "rstr",
            "shr",
            "rstrh",
        ),
        closed=dict.fromkeys(("s0", "rstos0", "sh"), ("sh", "rstos0", "s0"))
        | dict.fromkeys(("sf", "s1", "s2", "rsto"), ("sf", "rsto", "s1"))
        | {"s3": ("sf", "rsto", "s3")},
    ),
    # Argus calls a rejected connection RST too, so the state alone does not tell it.
    "argus state": Dialect(
        unanswered=("req", "int", "con", "fin", "rst", "clo", "tim"),
        rejected=(),
        answered=("req", "int", "acc", "con", "fin", "rst", "clo", "tim"),
        closed=dict.fromkeys(("con", "fin"), ("fin", "rst", "con"))
        | {"req": ("req", "rst", "req")},
    ),
}
