"""`forest`: the stress-testing paper's random forest, on the flow columns."""

from hedgerow.detectors.job import Job
from hedgerow.flows.encoding import Encoder
from hedgerow.model.tree_scorer import TreeScorer
from hedgerow.trees import bin_columns, grow_forest


def fit_forest(job: Job) -> TreeScorer:
    rows = job.roles.fit.as_in_paper()
    # Standardising would change no split, and proofs are tighter on the values themselves.
    encoder = Encoder.as_in_paper(rows.frame, job.columns, scaled=False).coarsened(rows.frame)
    binned = bin_columns(encoder(rows.frame))
    trees, power = job.settings.forest_trees, job.settings.forest_split_power
    forest = grow_forest(binned, rows.attack, trees=trees, seed=job.seed, split_power=power)
    return TreeScorer(encoder, forest)
