"""Certifying caught attacks within a budget, per row."""

import contextlib
import io
from functools import partial

import numpy as np

from benchmarks.harness import duration, heading, line, measure, one_thread, peer, row, table
from benchmarks.trees_workloads import flows, lightgbm_booster, synthetic
from hedgerow.trees import Forest, Link, bin_columns, grow_forest

ROWS = 200
VERITAS_SECONDS = 0.1


def boxes(work, forest, cut, budget):
    """Caught attacks, with each free column allowed to move by `budget` times its range."""
    x = work.x_test[(work.y_test == 1) & (forest.margin(work.x_test) >= cut)][:ROWS]
    least, most = work.x.min(axis=0), work.x.max(axis=0)
    reach = np.zeros(x.shape[1])
    reach[work.free] = budget * (most - least)[work.free]
    return x, np.minimum(x, (x - reach).clip(min=least)), np.maximum(x, (x + reach).clip(max=most))


def veritas_verdict(trees, box):
    """1 if safe, -1 if evaded, 0 if undecided. `trees` gives minus the margin."""
    import veritas

    config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
    config.ignore_state_when_worse_than = 0.0
    config.stop_when_num_solutions_exceeds = 1
    config.max_focal_size, config.focal_eps = 1000, 0.2
    intervals = [veritas.Interval(low, np.nextafter(high, np.inf)) for low, high in box.T]
    search = config.get_search(trees.prune(intervals), intervals)
    reason = search.step_for(VERITAS_SECONDS, 20)
    if search.num_solutions() and search.get_solution(0).output > 0:
        return -1
    return int(reason == veritas.StopReason.NO_MORE_OPEN or search.current_bounds().best <= 0)


@one_thread()
def against_veritas(work, booster):
    """With the settings of Veritas's own robustness search. It has no links, so none are used."""
    import veritas

    with contextlib.redirect_stdout(io.StringIO()):
        trees = veritas.get_addtree(booster).negate_leaf_values()
    forest = Forest.from_lightgbm(booster)
    for budget in (0.01, 0.2):
        x, lower, upper = boxes(work, forest, 0.0, budget)
        forest.certify(lower[:1], upper[:1], 0.0)
        ours = measure(partial(forest.certify, lower, upper, 0.0, start=x)).per(len(x))
        questions = np.stack([lower, upper], axis=1)
        theirs = measure(lambda each=questions: [veritas_verdict(trees, box) for box in each])
        verdicts, found = np.array(theirs.result), ours.result
        clashes = (found.safe & (verdicts < 0)) | (found.evaded & (verdicts > 0))
        assert not clashes.any(), f"{clashes.sum()} opposite verdicts"
        undecided = f"undecided {np.mean(verdicts == 0):.1%}, ours {found.undecided.mean():.1%}"
        job = f"Booster, budget {budget}, {work.name}, one thread"
        row(job, "Veritas", theirs.per(len(x)), ours, f"no opposite verdict; {undecided}")


def brackets(work, booster):
    """How many rows stay undecided when tcprtt must remain synack + ackdat."""
    table(f"Brackets, {work.name}", "model", "budget", "per row", "safe", "evaded", "undecided")
    deep = grow_forest(bin_columns(work.x), work.y, trees=300, seed=42)
    synack, ackdat, tcprtt = work.free[-3:]
    for name, forest, cut in [
        ("Booster", Forest.from_lightgbm(booster), 0.0),
        ("Forest", deep, 0.5),
    ]:
        for budget in (0.01, 0.05, 0.2, 0.8):
            x, lower, upper = boxes(work, forest, cut, budget)
            lower[:, tcprtt], upper[:, tcprtt] = -np.inf, np.inf
            offset = x[:, tcprtt] - x[:, synack] - x[:, ackdat]
            links = [Link(tcprtt, (synack, ackdat), (1.0, 1.0), offset)]
            run = partial(forest.certify, lower, upper, cut, start=x, links=links)
            timing = measure(run, repeats=2, budget=0.5).per(len(x))
            found = timing.result
            shares = [f"{part.mean():.1%}" for part in (found.safe, found.evaded, found.undecided)]
            line(name, str(budget), duration(timing.seconds), *shares)


def main():
    heading("Certifying, per row")
    real = [(work, lightgbm_booster(work)) for work in flows()]
    with peer("Veritas"):
        other = synthetic()
        for work, booster in [*real, (other, lightgbm_booster(other))]:
            against_veritas(work, booster)
    for work, booster in real:
        brackets(work, booster)


if __name__ == "__main__":
    main()
