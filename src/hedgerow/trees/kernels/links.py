"""Linear links between features: narrowing intervals by them, and finding a point on them.

`span` is (2, features): closed lower and upper bounds. A comparison with NaN is false, so a link
with a missing member narrows nothing.
"""

import numpy as np

from hedgerow.core.arrays import Floats
from hedgerow.trees.kernels.jit import inner, shared
from hedgerow.trees.layout import Equations

ROUNDING = 2.0**-51
"""The error allowed for each term of a link, relative to the size of the terms."""
_CLEARANCE = 2.0**-30
"""How far inside its interval a target is aimed, so that recomputing it cannot move it out."""


@inner
def _rest(
    links: Equations, link: int, skip: int, offset: float, span: Floats, rounding: float
) -> tuple[float, float]:
    """Bounds on the offset plus every term but one, widened to cover rounding."""
    first, last = links.start[link], links.start[link + 1]
    low = high = offset
    low_size = high_size = abs(offset)
    for term in range(first, last):
        if term != skip:
            weight, feature = links.weight[term], links.feature[term]
            least = weight * span[int(weight < 0), feature]
            most = weight * span[int(weight > 0), feature]
            low, low_size = low + least, low_size + abs(least)
            high, high_size = high + most, high_size + abs(most)
    error = rounding * (last - first + 1)
    return (low - error * low_size, high + error * high_size) if error else (low, high)


@shared
def narrow(links: Equations, offsets: Floats, span: Floats, rounding: float) -> bool:
    """Shrink `span` without losing a point that satisfies the links. False if none can."""
    for _ in range(len(offsets)):
        for link in range(len(offsets)):
            for term in range(links.start[link], links.start[link + 1]):
                low, high = _rest(links, link, term, offsets[link], span, rounding)
                weight, feature = links.weight[term], links.feature[term]
                low, high = (high, low) if weight > 0 else (low, high)
                low, high = -low / weight, -high / weight
                if low > span[0, feature]:
                    span[0, feature] = low
                if high < span[1, feature]:
                    span[1, feature] = high
                if span[0, feature] > span[1, feature]:
                    return False
    return True


@inner
def nearest(value: float, span: Floats, feature: int) -> float:
    if value < span[0, feature]:
        return span[0, feature]
    return span[1, feature] if value > span[1, feature] else value


@inner
def _evaluate(
    links: Equations, link: int, offset: float, point: Floats
) -> tuple[int, float, float]:
    """The link's target, the value that its sources give it, and the size of the terms."""
    last, total, size = links.start[link + 1] - 1, 0.0, abs(offset)
    for term in range(links.start[link], last):
        part = links.weight[term] * point[links.feature[term]]
        total, size = total + part, size + abs(part)
    return links.feature[last], total + offset, size


@inner
def _aim_inside(span: Floats, feature: int, value: float, size: float, clearance: float) -> None:
    """Draw in the feature's bounds, except one that it starts on."""
    low, high = span[0, feature], span[1, feature]
    if np.isfinite(low) and low != value:
        low += clearance * (abs(low) + size)
    if np.isfinite(high) and high != value:
        high -= clearance * (abs(high) + size)
    if low < high:
        span[0, feature], span[1, feature] = low, high


@inner
def _settle_targets(
    links: Equations, offsets: Floats, row: Floats, region: Floats, point: Floats
) -> bool:
    """Compute each target from its sources, and confirm that all of them are then in `region`.

    Rounding may carry a target just past the row's own bounds, but never past a threshold.
    """
    holds = True
    for _ in range(len(offsets) + 1):
        holds = True
        for link in range(len(offsets)):
            target, total, size = _evaluate(links, link, offsets[link], point)
            if not np.isnan(total) and not np.isnan(point[target]):
                error = 4 * ROUNDING * (links.start[link + 1] - links.start[link] + 1) * size
                value = nearest(total, row, target)
                holds &= value == point[target] and not abs(value - total) > error
                point[target] = nearest(value, region, target)
    return holds


@shared
def find_point(links: Equations, offsets: Floats, row: Floats, found: Floats, span: Floats) -> bool:
    """Look for a point of a region that is near the row's start and satisfies the links.

    `row` is lower bounds, upper bounds and start. `found` is the region's bounds, and the point.
    Features are fixed one at a time, each at the nearest value that the others can make up for.
    Rounding aside, that cannot miss when the links form no cycle. `span` is working memory.
    """
    start, point = row[2], found[2]
    for clearance in (_CLEARANCE, 0.0):
        for feature in range(len(point)):
            span[0, feature], span[1, feature] = found[0, feature], found[1, feature]
            point[feature] = nearest(start[feature], found, feature)
        for link in range(len(offsets)):
            target, total, size = _evaluate(links, link, offsets[link], point)
            _aim_inside(span, target, start[target], size, clearance)
            point[target] = nearest(total, found, target)
        for feature in links.feature:
            narrow(links, offsets, span, 0.0)
            value = nearest(nearest(start[feature], span, feature), found, feature)
            point[feature] = span[0, feature] = span[1, feature] = value
        if _settle_targets(links, offsets, row, found, point):
            return True
    return False
