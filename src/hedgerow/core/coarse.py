"""Numbers that describe a column without giving away any one training flow's value.

Each is the roundest number between two values that lie several flows apart. So it comes from a
fixed grid, and a flow between those two is no likelier to equal it than a flow that was never seen.
"""

import heapq
import math

import numpy as np

from hedgerow.core.arrays import Floats

FEWEST_FLOWS = 10
_LARGEST = 1e300  # so that the distance between two values is finite


def fewest_flows(rows: int) -> int:
    """How many flows must share what is stored. Below 200 rows it is fewer, or little is learnt."""
    return min(FEWEST_FLOWS, max(2, rows // 20))


def _roundest(low: float, high: float, base: int) -> float:
    """The number strictly between these with the fewest digits, or `low` if floats have none."""
    if low < 0 < high:
        return 0.0
    # No step that is finer than this one is needed, as the interval is wider.
    finest = math.floor(math.log(high - low, base)) - 1
    found, middle = low, low / 2 + high / 2
    for power in range(max(finest, -300), 1000):
        step = float(base) ** power
        nearest = round(middle, -power) if base == 10 else round(middle / step) * step
        if low < nearest < high:
            found = nearest
        elif found != low or step > high - low:
            break
    return found


def _sorted(values: Floats) -> Floats:
    return np.sort(np.asarray(values, np.float64)).clip(-_LARGEST, _LARGEST)


def coarse_quantile(values: Floats, share: float) -> float:
    """The quantile itself if many flows have that value, and otherwise a round number near it.

    Among whole numbers that is a half, which no flow has.

    >>> coarse_quantile(np.arange(1000) * 1.37, 0.5)
    680.0
    """
    ordered, reach = _sorted(values), FEWEST_FLOWS
    inset = min(reach, len(ordered) // 2)  # an extreme belongs to one flow, so stay clear of it
    wanted = round(share * (len(ordered) - 1))
    rank = min(max(wanted, inset), len(ordered) - 1 - inset)
    for value in ordered[[wanted, rank]]:
        if np.count_nonzero(ordered == value) >= reach:
            return float(value)
    low, high = ordered[max(rank - reach, 0)], ordered[min(rank + reach, len(ordered) - 1)]
    if low == high:
        return float(f"{low:.0e}")
    found = _roundest(float(low), float(high), 10)
    if len(ordered) < reach:  # a few close values would otherwise show to their last figure
        found = float(f"{found:.1e}")
    return math.floor(found) + 0.5 if (ordered % 1 == 0).all() else found


def _cut(ordered: Floats, fewest: int, offset: float) -> float | None:
    """Where to divide these values, leaving `fewest` or more on each side."""
    if len(ordered) < 2 * fewest:
        return None
    between = ordered[fewest - 1 : len(ordered) - fewest + 1]
    low, high = float(between[0]), float(between[-1])
    if low == high:
        return None
    # Where the values fall into two distant groups, the cut belongs between the groups.
    gaps = np.diff(between)
    if gaps[widest := int(gaps.argmax())] > (high - low) / 2:
        low, high = map(float, between[widest : widest + 2])
    if low + offset == high + offset:  # past 2**53, where floats have no halves
        return low
    cut = _roundest(low + offset, high + offset, 2) - offset
    return cut if low <= cut < high else low


def coarse_cuts(values: Floats, most: int) -> Floats:
    """At most `most` rising cuts, with several flows between any two. The fullest bin is cut first.

    Cuts are binary fractions, which measured values seldom equal. Among whole numbers they are
    halves.

    >>> coarse_cuts(np.arange(100), 3).tolist()
    [31.5, 63.5, 79.5]
    """
    ordered, fewest = _sorted(values), fewest_flows(len(values))
    offset = 0.5 if (ordered % 1 == 0).all() else 0.0
    cuts: list[float] = []
    bins = [(0, 0, len(ordered))]
    while bins and len(cuts) < most:
        _, start, stop = heapq.heappop(bins)
        if (cut := _cut(ordered[start:stop], fewest, offset)) is not None:
            cuts.append(cut)
            middle = int(ordered.searchsorted(cut, "right"))
            heapq.heappush(bins, (start - middle, start, middle))
            heapq.heappush(bins, (middle - stop, middle, stop))
    return np.sort(cuts)
