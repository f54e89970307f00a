"""A random search that tries every scale, and learns from the whole cohort what works.

On heavy-tailed columns a fixed share of the range jumps over everything of interest. So each
query changes one, some or all columns of the current point to values from one of several sources.
Kinds of move, and columns, are chosen in proportion to how far they have lowered scores so far.
A change that leaves the score level is kept, which lets the search cross the plateaus of trees.
"""

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.threat.oracle import Oracle, lowest

_SOURCES = 7
_SHARES = np.array([0.0, 0.2, 1.0])  # of the columns that a move changes, beyond its first
_SMALLEST_STEP = 1e-7  # as a share of the distance to the box's face
_SCOUTING = 8  # opening queries that change every column
_PATIENCE = 60  # queries without progress before a flow starts afresh
_MAX_PROPOSALS = 220  # those that change nothing cost no query, so they need their own limit
_BATCH, _MOST_TURNS = 1_024, 8  # where few flows are left, each gets several proposals at once
_FOR_EVERY_FLOW = 16  # proposals, before a search that gives up keeps to the hopeful flows
_HOPEFUL_SHARE, _FEWEST_HOPEFUL, _HOPEFUL_FOR_EACH_EVASION = 0.05, 30, 12


class _Odds:
    """Chances for some options: partly even, partly by their recent mean gain."""

    def __init__(self, options: int) -> None:
        self.gain, self.tries = np.full(options, 1e-9), np.ones(options)

    def chances(self) -> Floats:
        mean = self.gain / self.tries
        return 0.35 / len(mean) + 0.65 * mean / mean.sum()

    def learn(self, chosen: Ints, gain: Floats) -> None:
        self.gain = 0.95 * self.gain + np.bincount(chosen, gain, len(self.gain)) + 1e-9
        self.tries = 0.95 * self.tries + np.bincount(chosen, minlength=len(self.gain)) + 0.05


class _Proposer:
    def __init__(self, oracle: Oracle, benign: Floats, rng: np.random.Generator) -> None:
        self.oracle, self.benign, self.rng = oracle, benign, rng
        self.moves, self.columns = _Odds(_SOURCES * len(_SHARES)), _Odds(oracle.best.shape[1])
        self._is_free = oracle.box.upper > oracle.box.lower
        self._size = np.log(np.abs(np.nan_to_num(oracle.original)) + 1e-6)

    def _face(self, slots: Ints, start: Floats) -> Floats:
        """For each column, an end of the box at which it does not already stand."""
        lower, upper = self.oracle.box.take(slots)
        either = np.where(self.rng.random(lower.shape) < 0.5, lower, upper)
        return np.where(start <= lower, upper, np.where(start >= upper, lower, either))

    def _log_step(self, slots: Ints, start: Floats) -> Floats:
        gap = self._face(slots, start) - start
        # Steps far below the value's own size seldom matter, unless the box is smaller still.
        least = np.clip(0.03 * np.abs(start) / (np.abs(gap) + 1e-300), _SMALLEST_STEP, 0.1)
        step = gap * least ** self.rng.random(start.shape)
        whole = self.oracle.cohort.whole[self.oracle.rows[slots]]
        return start + np.where(whole, np.sign(step) * np.ceil(np.abs(step)), step)

    def _borrowed(self, slots: Ints) -> Floats:
        """What worked for another flow: its final values, or its change.

        Of a few such flows, the one that began most like this one is chosen.
        """
        oracle, count = self.oracle, len(slots)
        gained = np.flatnonzero((np.abs(oracle.best - oracle.original) > 0).any(axis=1))
        if not len(gained):
            return oracle.box.upper[slots]
        donors = self.rng.choice(gained, (count, 6))
        if oracle.evaded.any():
            evaders = self.rng.choice(np.flatnonzero(oracle.evaded), donors.shape)
            donors = np.where(self.rng.random((count, 1)) < 0.6, evaders, donors)
        distance = np.abs(self._size[donors] - self._size[slots, None]).sum(axis=2)
        donor = donors[
            np.arange(count), np.where(donors == slots[:, None], np.inf, distance).argmin(axis=1)
        ]
        moved = oracle.original[slots] + oracle.best[donor] - oracle.original[donor]
        return np.where(self.rng.random((count, 1)) < 0.6, oracle.best[donor], moved)

    def _source(self, source: int, slots: Ints, point: Floats) -> Floats:
        original = self.oracle.original[slots]
        match source:
            case 0:
                return self._face(slots, point)
            case 1 | 2:
                return self._log_step(slots, point if source == 1 else original)
            case 3:
                return self.benign[self.rng.integers(len(self.benign), size=len(slots))]
            case 4:
                return self._borrowed(slots)
            case 5:
                lower, upper = self.oracle.box.take(slots)
                return lower + self.rng.random(point.shape) * (upper - lower)
        return original + (point - original) * self.rng.lognormal(0, 0.7, point.shape)

    def __call__(self, slots: Ints, point: Floats, afresh: Bools) -> Floats:
        move = self.rng.choice(len(self.moves.gain), len(slots), p=self.moves.chances())
        source, share = np.divmod(move, len(_SHARES))
        share = np.where(afresh, len(_SHARES) - 1, share)
        self._move = source * len(_SHARES) + share
        lottery = self.columns.chances() * self._is_free[slots]
        self._column = (lottery / self.rng.exponential(size=point.shape)).argmax(axis=1)
        changed = self.rng.random(point.shape) < _SHARES[share, None]
        changed[np.arange(len(slots)), self._column] = True
        drawn = np.empty_like(point)
        for one in np.unique(source):
            among = source == one
            drawn[among] = self._source(int(one), slots[among], point[among])
        return np.where(changed, drawn, point)

    def learn(self, gain: Floats) -> None:
        """How far each of the last proposals took its flow, from 0 to 1."""
        self.moves.learn(self._move, gain)
        alone = self._move % len(_SHARES) == 0
        self.columns.learn(self._column[alone], gain[alone])


def _hopeful(oracle: Oracle, searched: Ints) -> Ints:
    """The flows nearest the threshold, and more of them the more that the search has got past."""
    left = searched[~oracle.evaded[searched]]
    count = max(_FEWEST_HOPEFUL, int(_HOPEFUL_SHARE * len(oracle.rows)))
    count += _HOPEFUL_FOR_EACH_EVASION * (len(searched) - len(left))
    scores = oracle.best_score[left]
    # Ties are all kept: a flat score does not say which flows are near.
    return left[scores <= np.sort(scores)[:count].max(initial=-np.inf)]


def multiscale_search(
    oracle: Oracle, benign: Floats, rng: np.random.Generator, *, gives_up: bool = False
) -> None:
    """If it `gives_up`, it stops early on flows that are far from getting past."""
    searched = oracle.active()
    corners = np.stack([oracle.box.upper[searched], oracle.box.lower[searched]], axis=1)
    oracle.ask_in_turn(searched, corners, oracle.best[searched])
    propose = _Proposer(oracle, benign, rng)
    point, score = oracle.best.copy(), oracle.best_score.copy()
    stalled, made = np.zeros((2, len(score)), np.int64)
    while True:
        furthest = int(made.max(initial=0))
        wanted = (
            _hopeful(oracle, searched) if gives_up and furthest >= _FOR_EVERY_FLOW else searched
        )
        if not len(slots := np.intersect1d(wanted[made[wanted] < _MAX_PROPOSALS], oracle.active())):
            return
        turns = int(np.clip(min(_BATCH // len(slots), furthest // 4 + 2), 1, _MOST_TURNS))
        restart, before = stalled[slots] >= _PATIENCE, oracle.best_score[slots]
        afresh = restart | (furthest < _SCOUTING)
        each = slots.repeat(turns)
        proposed = propose(each, point[each], afresh.repeat(turns))
        values, tried = oracle.ask_in_turn(
            slots, proposed.reshape(len(slots), turns, -1), point[slots]
        )
        to_go = np.maximum(before - oracle.target.threshold, 1e-12)[:, None]
        propose.learn(np.sqrt(np.clip((before[:, None] - tried) / to_go, 0, 1)).ravel())
        (values, scores), asked = lowest(values, tried), np.isfinite(tried).sum(axis=1)
        fresh = (scores < score[slots]) | (restart & (asked > 0))
        stalled[slots] = np.where(fresh, 0, stalled[slots] + asked)
        kept = fresh | (scores == score[slots])
        point[slots[kept]], score[slots[kept]] = values[kept], scores[kept]
        made[slots] += turns
