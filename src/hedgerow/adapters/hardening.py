"""The user's own trees, held to what `hardened` reads, so that no action of a sender helps."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from hedgerow.adapters.classes import attack_sides
from hedgerow.adapters.constraints import HardeningPlan, hardenable, monotone_settings, plan_for
from hedgerow.adapters.inputs import dummy_owner, native, positional
from hedgerow.adapters.libraries import (
    evaluation_set,
    parts_of,
    takes_text,
    without_name_warnings,
)
from hedgerow.adapters.pipelines import Lineage, Shape, dense, trace, transformed
from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError
from hedgerow.detectors.settings import Settings
from hedgerow.detectors.training import labelled_job
from hedgerow.flows.dataset import Flows
from hedgerow.flows.encoding import Encoder
from hedgerow.flows.layout import matching
from hedgerow.flows.values import Kind, typed
from hedgerow.model.hardened_scorer import encode
from hedgerow.readers.names import by_key, column_key
from hedgerow.readers.typed import is_frame, read_frame
from hedgerow.threat.binding import PolicyName
from hedgerow.trees import UnsupportedModel


class Hardened(ClassifierMixin, BaseEstimator):
    """What `hedgerow.harden` returns.

    Columns that a sender cannot move go through the estimator's own steps. Those that it can only
    raise reach the trees as they are, under monotone constraints, and the rest are left out.
    Once it is fitted, `estimator_` is the trees, and `matrix(X)` is what they are given.
    """

    def __init__(self, estimator: Any, plan: HardeningPlan) -> None:
        self.estimator, self.plan = estimator, plan

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _as_frame(self, x: Any) -> Any:
        if is_frame(x):
            return x
        names = positional(np.shape(x)[1], self.plan.features, "The hardened estimator")
        return pl.DataFrame(dict(zip(names, np.asarray(x).T.tolist(), strict=True)), strict=False)

    def _typed(self, x: Any) -> pl.DataFrame:
        zeroed = matching(self.plan.zeroed, self._kinds)
        return pl.concat(typed(one, self._kinds, zeroed) for one in read_frame(self._as_frame(x)))

    def _survey(self, x: Any) -> tuple[dict[str, str], dict[str, str]]:
        """Sets the columns' kinds. Gives our names for the table's columns, and the reverse."""
        given, features = next(read_frame(self._as_frame(x))).frame, self.plan.features
        known = by_key(features)
        theirs = {name: known[column_key(name)] for name in matching(features, given.columns)}
        is_number = {
            name: kind.is_numeric() or kind == pl.Boolean for name, kind in given.schema.items()
        }
        self._kinds: dict[str, Kind] = {
            name: "number"
            if is_number[name] or features.get(theirs.get(name, "")) == "number"
            else "category"
            for name in given.columns
        }
        dummies = {name: dummy_owner(name, features) or "" for name in given.columns}
        return {column: name for name, column in theirs.items()}, dummies | theirs

    def _fit_steps(self, frame: pl.DataFrame, y: Any) -> list[Lineage]:
        """The lineage of what the steps give, and of the text that they cannot take."""
        self.steps_ = [clone(step) for step in parts_of(self.estimator).steps]
        takes_all = takes_text(self.estimator)
        self._stepped = [n for n, kind in self._kinds.items() if takes_all or kind == "number"]
        if self.steps_:
            (steps := make_pipeline(*self.steps_)).fit(native(frame.select(self._stepped)), y)
            self.steps_ = [step for _, step in steps.steps]
        try:
            outputs = trace(self.steps_, [Lineage(name) for name in self._stepped])
        except UnsupportedModel as error:
            raise InputError(
                f"The pipeline cannot be hardened. {error} Harden it without that step."
            ) from None
        return outputs + [Lineage(name) for name in self._kinds if name not in self._stepped]

    def fit(self, X: Any, y: Any, eval_set: Sequence[tuple[Any, Any]] = (), **options: Any) -> Self:
        """`y` has two values, benign and attack. Other options go to the trees' own `fit`."""
        self.classes_ = np.unique(y := np.asarray(y))
        if len(self.classes_) != 2:
            raise InputError(
                "Only binary classification is supported: fit a hardened estimator on benign "
                f"against attack, not on {len(self.classes_)} classes."
            )
        plan, (ours, theirs) = self.plan, self._survey(X)
        towards_attack = 1 if attack_sides(self.classes_, plan.benign, "y")[1] else -1
        self.feature_names_in_ = np.array(list(self._kinds), dtype=object)
        self.n_features_in_, frame = len(self._kinds), self._typed(X)
        fixed, rising = (
            [n for n in theirs if theirs[n] in own] for own in (plan.fixed, plan.rising)
        )
        outputs = self._fit_steps(frame, y == self.classes_[1])

        def is_direct(one: Lineage) -> bool:
            is_raw_text = one.shape == Shape.SAME and self._kinds[one.column] == "category"
            return one.column in rising or (
                one.column in fixed and (is_raw_text or not self.steps_)
            )

        direct = {one.column: self._kinds[one.column] for one in outputs if is_direct(one)}
        self._encoder = Encoder.for_trees(frame, direct, lowest=rising)
        self._kept = [
            i for i, one in enumerate(outputs) if one.column in fixed and not is_direct(one)
        ]
        # The steps never see a new value of any other column, so none can make them fail.
        self._held = frame.head(1).select(name for name in self._stepped if name not in fixed)
        derived = {
            one.renamed(ours): rises
            for one, rises in plan.quantities.items()
            if set(one.columns) <= set(ours)
        }
        self.sources_ = (*(outputs[i].column for i in self._kept), *self._encoder.sources)
        self.quantities_ = tuple(derived)
        can_rise = [*(name in rising for name in self.sources_), *derived.values()]
        if not can_rise:
            raise InputError("A sender can lower every column that the estimator reads.")
        trees = clone(parts_of(self.estimator).last)
        signs = [rises * towards_attack for rises in can_rise]
        options = {key.rpartition("__")[2]: value for key, value in options.items()}
        for x, held_y in options.pop("eval_set", eval_set)[-1:]:
            held_y = (np.asarray(held_y) == self.classes_[1]).astype(int)
            options = evaluation_set(trees, self.matrix(x), held_y) | options
        self.estimator_ = trees.set_params(**monotone_settings(trees, signs) or {})
        self.estimator_.fit(self._matrix(frame), (y == self.classes_[1]).astype(int), **options)
        return self

    def _matrix(self, frame: pl.DataFrame) -> Floats:
        direct = encode(self._encoder, self.quantities_, frame)
        if not self._kept:
            return direct
        held = frame.with_columns(
            pl.lit(one.item(), one.dtype).alias(one.name) for one in self._held
        )
        outputs = transformed(self.steps_, native(held.select(self._stepped)))
        return np.hstack([dense(_safe_indexing(outputs, self._kept, axis=1)), direct])

    def matrix(self, X: Any) -> Floats:
        """(rows, inputs): a column for each of `sources_`, and then for each of `quantities_`."""
        return self._matrix(self._typed(X))

    def _asked(self, method: str, x: Any) -> np.ndarray:
        check_is_fitted(self, "estimator_")
        with without_name_warnings():
            return np.asarray(getattr(self.estimator_, method)(self.matrix(x)))

    def predict_proba(self, X: Any) -> Floats:
        """(rows, 2), in the order of `classes_`."""
        return self._asked("predict_proba", X)

    def predict(self, X: Any) -> np.ndarray:
        chosen = self._asked("predict", X)
        return np.asarray(self.classes_[chosen])


def harden(estimator: Any, flows: Flows, policies: Sequence[PolicyName]) -> Any:
    _, last, thresholder = parts_of(estimator)
    if (unfitted := hardenable(estimator)) is None:
        raise InputError(
            f"{type(last).__name__} cannot be hardened. That takes an XGBClassifier, an "
            "LGBMClassifier, or a scikit-learn tree classifier that has `monotonic_cst`."
        )
    job = labelled_job(flows, policies, 0, Settings())
    classes = job.roles.fit.classes
    benign = [*flows.label_rule.benign, *classes.names[: classes.benign] * classes.are_plain]
    hardened = Hardened(unfitted, plan_for(job, benign))
    return clone(thresholder).set_params(estimator=hardened) if thresholder else hardened
