"""Every attack by name. Each one is run at every budget, and counts towards `asr`."""

from dataclasses import dataclass
from functools import partial

from hedgerow.threat.attacks.coordinate import coordinate_descent
from hedgerow.threat.attacks.multiscale import multiscale_search
from hedgerow.threat.oracle import Search


@dataclass(frozen=True)
class Attack:
    search: Search
    # A published attack is also reported alone, so it gets every flow that is not proved safe,
    # once for each attack seed. Any other gets only the flows that nothing has evaded yet.
    published: bool = False


ATTACKS = {
    "Algorithm 1": Attack(coordinate_descent, published=True),
    "multi-scale": Attack(partial(multiscale_search, gives_up=True)),
}
SHIPPED_ATTACKS = dict(ATTACKS)
