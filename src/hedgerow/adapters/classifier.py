"""Any of Hedgerow's detectors as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from hedgerow.adapters.classes import attack_sides, class_key
from hedgerow.adapters.inputs import has_names
from hedgerow.core.arrays import Bools, Floats
from hedgerow.core.defaults import SEED
from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import as_list
from hedgerow.core.progress import log
from hedgerow.detectors.registry import DEFAULT_WITH_LABELS
from hedgerow.detectors.settings import Settings, require_seed
from hedgerow.detectors.training import train_model
from hedgerow.flows.dataset import Flows
from hedgerow.flows.profile import Profile
from hedgerow.flows.roles import TrainingRoles, training_roles
from hedgerow.flows.rows import Rows
from hedgerow.model.verdicts import Verdicts
from hedgerow.readers.typed import read_frame

_LABEL = "hedgerow_label"
_CLEAR = 1e-9  # of a half, so that no tie decides a verdict


def _roles_of_any(rows: Rows, seed: int, fit_cap: int) -> TrainingRoles:
    """scikit-learn expects a fit on a handful of rows, which are too few to hold any out."""
    try:
        return training_roles(rows, seed, fit_cap)
    except InputError as error:
        if rows.attack.all() or not rows.attack.any():
            raise
        log.warning(f"{error} So the same rows fit the detector and set its threshold.")
        return TrainingRoles(rows, rows, rows, rows)


class Classifier(ClassifierMixin, BaseEstimator):
    """A detector that is fitted on `X` and `y`. The options are those of `hedgerow.train`.

    `X` is a frame of flows, or an array of numbers. `benign` is one value of `y` or a list.
    `predict` gives an attack class exactly where `model_`, the fitted Model, alerts.
    `predict_proba` is its score, stretched so that the threshold falls on a half.

    >>> from sklearn.model_selection import cross_val_score
    >>> flows = hedgerow.read_flows("flows.csv").to_frame()
    >>> detector = hedgerow.Classifier("booster", quick=True)
    >>> bool(cross_val_score(detector, flows.drop("label"), flows["label"], cv=2).min() > 0.8)
    True
    """

    def __init__(
        self,
        detector: str = DEFAULT_WITH_LABELS,
        *,
        quick: bool = False,
        benign: object = None,
        profile: str | None = None,
        mutable: str | Sequence[str] = (),
        policies: str | Sequence[str] = (),
        max_fpr: float | None = None,
        local_net: str | Sequence[str] = (),
        device: str = "auto",
        settings: Mapping[str, object] | None = None,
        random_state: int = SEED,
    ) -> None:
        self.detector, self.quick, self.benign = detector, quick, benign
        self.profile, self.mutable, self.policies = profile, mutable, policies
        self.max_fpr, self.local_net, self.device = max_fpr, local_net, device
        self.settings, self.random_state = settings, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _frame(self, x: Any, *, reset: bool) -> pl.DataFrame:
        if has_names(x):
            validate_data(self, x, reset=reset, skip_check_array=True)
            frame = pl.concat((one.frame for one in read_frame(x)), how="vertical_relaxed")
        else:
            array = validate_data(self, x, reset=reset, dtype=float, ensure_all_finite="allow-nan")
            frame = pl.DataFrame({f"x{index}": values for index, values in enumerate(array.T)})
        if reset:
            self._names = frame.columns
        return frame.rename(dict(zip(frame.columns, self._names, strict=True)))

    def _attacks(self, profile: Profile) -> Bools:
        given = [str(one) for one in as_list(self.benign)]
        if strange := set(map(class_key, given)) - set(map(class_key, self.classes_)):
            raise InputError(f"benign= names {listed(strange)}, which y does not hold.")
        usual = [one for values in profile.labels.values() for one in values if not one.isdigit()]
        # Among many numbered classes, 0 is only the first in the alphabet.
        are_codes = len(self.classes_) > 2 and all(class_key(c).isdigit() for c in self.classes_)
        try:
            if given or not are_codes:
                return attack_sides(self.classes_, given or usual, "y")
        except InputError:
            if given:
                raise InputError(
                    "benign= names every class in y, which leaves no attack."
                ) from None
        log.warning(
            f"{listed(self.classes_[:1])} is taken to be benign; pass benign= if it is not."
        )
        return np.arange(len(self.classes_)) > 0

    def fit(self, X: Any, y: Any) -> Self:
        if y is None:
            raise InputError("Classifier requires y to be passed, but the target y is None.")
        frame, y = self._frame(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(frame, y)
        check_classification_targets(y)
        self.classes_, index = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("Both benign and attack rows are needed, and y has only one class.")
        require_seed(self.random_state)
        is_named = hasattr(self, "feature_names_in_")
        profile = self.profile or (None if is_named else Profile(name="array", numbers=self._names))
        unlabelled = Flows(frame, profile=profile)
        self._is_attack = self._attacks(unlabelled.base_profile)
        names = pl.Series(_LABEL, [str(one) for one in self.classes_])
        others = [column.name for column in unlabelled.columns if column.role == "label"]
        flows = Flows(
            frame.drop(others, strict=False).with_columns(names.gather(index)),
            profile=unlabelled.base_profile,
            label=_LABEL,
            benign=names.filter(~self._is_attack).to_list(),
            mutable=self.mutable,
        )
        changes = {"max_fpr": self.max_fpr, "device": self.device, **(self.settings or {})}
        self.model_ = train_model(
            flows,
            # Unasked, the default gives way to `booster` where no policy applies.
            None if self.detector == DEFAULT_WITH_LABELS else self.detector,
            policies=as_list(self.policies),
            local_net=as_list(self.local_net),
            seed=self.random_state,
            settings=Settings.of(quick=self.quick, changes=changes),
            divide=_roles_of_any,
        )
        return self

    def _probabilities(self, verdicts: Verdicts) -> Floats:
        """Each side's likeliest class gets that side's score, and so one of those two wins."""
        threshold = min(self.model_.threshold, 1 - _CLEAR)
        score = np.interp(verdicts.score, [0, threshold, 1], [0, 0.5, 1])
        score = np.where(verdicts.alert, score.clip(0.5 + _CLEAR), score.clip(None, 0.5 - _CLEAR))
        odds = np.full((len(score), len(self.classes_)), 1e-300)
        if len(self.classes_) > 2 and (own := verdicts.class_probabilities()) is not None:
            keys = list(map(class_key, self.classes_))
            odds[:, [keys.index(class_key(name)) for name in verdicts.classes.names]] += own
        for side, share in ((self._is_attack, score), (~self._is_attack, 1 - score)):
            odds[:, side] = (
                odds[:, side] / odds[:, side].max(axis=1, keepdims=True) * share[:, None]
            )
        return odds / odds.sum(axis=1, keepdims=True)

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), in the order of `classes_`."""
        check_is_fitted(self, "model_")
        frame, model, state = self._frame(X, reset=False), self.model_, self.model_.new_state()
        parts = []
        for _, flows in model.read_batches(Flows(frame)):
            verdicts = model.judge(flows, state)
            parts.append(self._probabilities(verdicts)[~model.unjudged(flows, verdicts)])
        if (judged := sum(map(len, parts))) != frame.height:
            raise InputError(
                f"{frame.height - judged:,} of these rows get no verdict of their own, and a "
                "classifier cannot say so; `model_.score(X)` shows them."
            )
        return np.concatenate(parts)

    def predict(self, X: Any) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])
