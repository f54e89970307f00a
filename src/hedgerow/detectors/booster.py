"""`booster`: LightGBM on the flow columns. It also predicts classes for other detectors."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.core.threads import thread_count
from hedgerow.detectors.job import Job
from hedgerow.flows.encoding import Encoder
from hedgerow.flows.roles import stratified_sample
from hedgerow.flows.rows import Rows
from hedgerow.model.class_predictor import ClassPredictor
from hedgerow.model.tree_scorer import TreeScorer
from hedgerow.trees import Binned, Forest, bin_columns

_MAX_PREDICTOR_CELLS = 1_000_000  # rows times classes
_PATIENCE = 50
# LightGBM's threads meet at every split. With fewer rows they mostly wait for each other.
_ROWS_FOR_A_THREAD = 100_000
_TREE, _END = "\nTree=", "end of trees"  # in LightGBM's text model
_WIDE = 20  # from this many columns, each tree sees only some of them


def _on_values(model: str, binned: Binned) -> str:
    """LightGBM's text for trees that split on bin numbers, with the bins' edges in their place."""

    def with_edges(found: re.Match[str]) -> str:
        columns, bins = (np.array(found[one].split(), float).astype(int) for one in (2, 3))
        return f"{found[1]}threshold={' '.join(map(repr, binned.edges[columns, bins].tolist()))}"

    model = re.sub(r"(split_feature=(.*)\nsplit_gain=.*\n)threshold=(.*)", with_edges, model)
    return re.sub(r"tree_sizes=.*\n", "", model)  # in characters, and optional


def _by_class(model: str, classes: int) -> list[str]:
    """A text model for each class. Reading the whole text for each would take quadratic time."""
    head, *trees = model.partition(_END)[0].split(_TREE)
    head = re.sub(r"num_tree_per_iteration=.*", "num_tree_per_iteration=1", head)
    return [_TREE.join([head, *trees[index::classes]]) + _END for index in range(classes)]


def boost(
    job: Job,
    encoder: Callable[[pl.DataFrame], Floats],
    fit: Rows,
    *,
    rounds: int,
    classes: bool = False,
    **more: Any,
) -> str:
    """LightGBM's text model. It stops early on the selection rows, alike at any thread count.

    LightGBM would split midway between two training values, so it is given only coarse bins.
    """
    import lightgbm

    settings, binned = job.settings.booster, bin_columns(encoder(fit.frame))
    parameters = {
        "objective": "multiclass" if classes else "binary",
        "num_class": len(fit.classes.names) if classes else 1,
        "num_leaves": settings.leaves,
        "learning_rate": settings.learning_rate,
        "min_data_in_leaf": min(settings.leaf_rows, max(1, len(fit) // 50)),
        "min_data_in_bin": 1,
        "max_bin": 256,
        "feature_pre_filter": False,
        "feature_fraction": settings.column_share or (0.6 if len(binned.edges) >= _WIDE else 1.0),
        "lambda_l2": settings.l2,
        "seed": job.seed % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": min(thread_count(), 1 + len(fit) // _ROWS_FOR_A_THREAD),
        "verbosity": -1,
    }
    held = job.roles.selection
    train, validation = (
        lightgbm.Dataset(
            bins.astype(np.float32),
            rows.class_index if classes else rows.attack,
            weight=rows.weight,
        )
        for rows, bins in ((fit, binned.codes), (held, binned.apply(encoder(held.frame))))
    )
    patience = _PATIENCE // 5 if classes else _PATIENCE
    stop = lightgbm.early_stopping(patience, verbose=False, min_delta=1e-6)
    booster = lightgbm.train(
        parameters | more,
        train,
        rounds,
        [validation],
        callbacks=[stop],
        keep_training_booster=True,  # or it is written out and read back once more
    )
    return _on_values(booster.model_to_string(), binned)


def fit_booster(job: Job) -> TreeScorer:
    fit = job.roles.fit
    encoder = Encoder.for_trees(fit.frame, job.columns).coarsened(fit.frame)
    booster = boost(job, encoder, fit, rounds=job.settings.booster.trees)
    return TreeScorer(encoder, Forest.from_lightgbm(booster))


def fit_class_predictor(job: Job) -> ClassPredictor:
    classes = len(job.roles.fit.classes.names)
    rng = np.random.default_rng(job.seed)
    fit = stratified_sample(job.roles.fit, _MAX_PREDICTOR_CELLS // classes, rng)
    encoder = Encoder.for_trees(fit.frame, job.columns).coarsened(fit.frame)
    booster = boost(
        job,
        encoder,
        fit,
        rounds=job.settings.booster.namer_trees,
        classes=True,
        num_leaves=31,
        learning_rate=0.2,
        min_data_in_leaf=5,
        min_gain_to_split=0.1,  # a class that is learnt stops costing time
        max_delta_step=2.0,  # a rare class's first steps would otherwise overshoot
    )
    return ClassPredictor(encoder, tuple(map(Forest.from_lightgbm, _by_class(booster, classes))))
