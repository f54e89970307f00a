"""The user's own trees, held to what `hardened` reads, so that no action of a sender helps."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from hedgerow.adapters.classes import attack_sides
from hedgerow.adapters.constraints import HardeningPlan, hardenable, monotone_settings, plan_for
from hedgerow.adapters.libraries import evaluation_set, parts_of, without_name_warnings
from hedgerow.adapters.safe_inputs import SafeInputs
from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError, listed
from hedgerow.detectors.settings import Settings
from hedgerow.detectors.training import labelled_job
from hedgerow.flows.dataset import Flows
from hedgerow.threat.binding import PolicyName


class Hardened(ClassifierMixin, BaseEstimator):
    """What `hedgerow.harden` returns.

    Columns that a sender cannot move go through the estimator's own steps. Those that it can only
    raise reach the trees as they are, under monotone constraints, and the rest are left out.
    Once it is fitted, `estimator_` is the trees, and `inputs_(X)` is what they are given.
    """

    def __init__(self, estimator: Any, plan: HardeningPlan) -> None:
        self.estimator, self.plan = estimator, plan

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _second_class_is_attack(self) -> bool:
        try:
            return bool(attack_sides(self.classes_, self.plan.benign, "y")[1])
        except InputError:
            raise InputError(
                f"Cannot tell which of {listed(self.classes_)} is benign; give y as the table's "
                "own labels, or as True for an attack."
            ) from None

    def fit(self, X: Any, y: Any, **options: Any) -> Self:
        """`y` has two values, benign and attack. `eval_set` and other options go to the trees."""
        self.classes_ = np.unique(y)
        if len(self.classes_) != 2:
            raise InputError(
                "Only binary classification is supported: fit a hardened estimator on benign "
                f"against attack, not on {len(self.classes_)} classes."
            )

        def coded(labels: Any) -> np.ndarray:
            return (np.ravel(labels) == self.classes_[1]).astype(int)

        self.inputs_ = SafeInputs.fitted(self.plan, self.estimator, X, coded(y))
        self.feature_names_in_ = np.array(list(self.inputs_.kinds), dtype=object)
        self.n_features_in_ = len(self.feature_names_in_)
        towards_attack = 1 if self._second_class_is_attack() else -1
        signs = [rises * towards_attack for rises in self.inputs_.can_rise]
        trees = clone(parts_of(self.estimator).last)
        trees.set_params(**monotone_settings(trees, signs) or {})
        if isinstance(weights := getattr(trees, "class_weight", None), dict):
            by_place = {place: weights.get(one, 1) for place, one in enumerate(self.classes_)}
            trees.set_params(class_weight=by_place)
        options = {key.rpartition("__")[2]: value for key, value in options.items()}
        for held, labels in options.pop("eval_set", ())[-1:]:
            options = evaluation_set(trees, self.inputs_(held), coded(labels)) | options
        self.estimator_ = trees.fit(self.inputs_(X), coded(y), **options)
        return self

    def _asked(self, method: str, x: Any) -> np.ndarray:
        check_is_fitted(self, "estimator_")
        with without_name_warnings():
            return np.asarray(getattr(self.estimator_, method)(self.inputs_(x)))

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
    benign = list(flows.label_rule.benign)
    if classes.are_plain:  # so that they are named as the labels are
        benign += classes.names[: classes.benign]
    hardened = Hardened(unfitted, plan_for(job, benign))
    return clone(thresholder).set_params(estimator=hardened) if thresholder else hardened
