"""Someone else's model as it answers, and the scorer that holds it to the contract."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from hedgerow.adapters.classes import ClassReading, class_key
from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.core.errors import InputError, listed
from hedgerow.flows.encoding import TreeView
from hedgerow.model.class_predictor import ClassModel
from hedgerow.model.head import Head
from hedgerow.model.scorer import Facts, Scorer, sigmoid
from hedgerow.trees.rewriting import for_other_class, summing_error

NO_TREES = "No exact SHAP and no proof."
_PARITY_ROWS = 2_000
_PARITY_TOLERANCE = 1e-5
_FLOAT32_UNIT, _FLOAT64_UNIT = 2.0**-23, 2.0**-40  # relative errors, with room to spare


def cause_of(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")


def run_users_code(name: str, function: Callable[[Any], Any], given: Any) -> Any:
    """Runs the user's code, whose failure is bad input."""
    try:
        return function(given)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The detector {name} failed on the flows with {type(error).__name__}: "
            f"{cause_of(error)}."
        ) from error


def from_logits(logits: Floats) -> Floats:
    """Probabilities, from one logit or from one for each class."""
    logits = np.asarray(logits, np.float64)
    if logits.ndim == 1 or logits.shape[1] == 1:
        return sigmoid(logits)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def are_probabilities(outputs: Floats) -> bool:
    return not ((outputs < -1e-6) | (outputs > 1 + 1e-6)).any()


@dataclass(frozen=True)
class ForeignModel:
    """A fitted model from elsewhere. Its functions take typed flow columns."""

    name: str
    columns: tuple[str, ...]
    outputs: Callable[[pl.DataFrame], Any]  # each class's probability, or only the second's
    labels: Sequence[object] = ()  # its classes; with none, they are numbered from 0
    predict: Callable[[pl.DataFrame], Any] | None = None  # the labels that it gives flows
    threshold: float = 0.5  # on the probability of the class at `positive`
    positive: int = 1
    alerts_on_tie: bool = False  # without `predict`, a tie otherwise goes to the first class
    # From some flows to its trees, for the second class. Raises ValueError with the reason.
    trees: Callable[[pl.DataFrame], TreeView] | None = None
    in_float32: bool = False  # whether it adds up its trees in single precision
    notes: tuple[str, ...] = ()

    def _ask(self, function: Callable[[pl.DataFrame], Any], frame: pl.DataFrame) -> np.ndarray:
        return np.asarray(run_users_code(self.name, function, frame.select(self.columns)))

    def probabilities(self, frame: pl.DataFrame) -> Floats:
        """(rows, classes)."""
        found = self._ask(lambda flows: np.asarray(self.outputs(flows), np.float64), frame)
        if found.shape in ((frame.height,), (frame.height, 1)):
            found = np.column_stack([1 - found, found])
        is_table = found.ndim == 2 and len(found) == frame.height
        if not is_table or not are_probabilities(found) or np.isnan(found).any():
            gaps = [name for name in self.columns if frame[name].has_nulls()]
            hint = f" It may not take the missing values in {listed(gaps)}." if gaps else ""
            raise InputError(
                f"The detector {self.name} must give one score from 0 to 1 for each row.{hint}"
            )
        return found.clip(0, 1)

    def choices(self, frame: pl.DataFrame) -> Ints:
        """The output that it chooses for each flow."""
        if self.predict is None:
            found = self.probabilities(frame)
            if found.shape[1] > 2:
                return found.argmax(axis=1)
            return (found[:, 1] >= 0.5 if self.alerts_on_tie else found[:, 1] > 0.5).astype(int)
        given, places = np.unique(self._ask(self.predict, frame), return_inverse=True)
        keys = list(map(class_key, self.labels))
        if strange := [key for key in map(class_key, given) if key not in keys]:
            raise InputError(
                f"{self.name} predicts {listed(strange)}, which is not among its classes "
                f"({listed(keys)}); wrap it in a function that returns the chance of an attack."
            )
        return np.array([keys.index(class_key(one)) for one in given])[places.ravel()]


@dataclass(frozen=True)
class ForeignScorer(Scorer):
    """Its trees give the margin where they could be read, and otherwise the model itself does."""

    model: ForeignModel
    reading: ClassReading
    view: TreeView | None = None
    notes: tuple[str, ...] = ()
    own_cut: float | None = None  # within `error` of this margin, the model itself decides
    error: float = 0.0

    @classmethod
    def of(cls, model: ForeignModel, reading: ClassReading, flows: pl.DataFrame) -> Self:
        """With the model's trees, if they give its own scores on these flows; or else why not."""
        plain = cls(model, reading, notes=model.notes)
        if model.trees is None:
            return plain
        if len(reading.attack) > 2:
            return plain.noting(f"{NO_TREES} It has {len(reading.attack)} classes.")
        sample = flows.sample(min(flows.height, _PARITY_ROWS), seed=0)
        theirs = plain.margin(sample)
        try:
            view = model.trees(sample)
            view = replace(view, forest=for_other_class(view.forest)) if reading.attack[0] else view
            ours = view.forest.predict(view.encode(sample))
        except ValueError as error:
            return plain.noting(f"{NO_TREES} {cause_of(error)}.")
        if np.abs(ours - theirs).max() > _PARITY_TOLERANCE:
            return plain.noting(f"{NO_TREES} Its trees alone do not give its scores.")
        return replace(plain, view=view)

    def noting(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def at_own_threshold(self) -> Head:
        """The head that alerts where the model does, down to its ties and its rounding."""
        model, is_binary = self.model, len(self.reading.attack) == 2
        is_for_benign = is_binary and not self.reading.attack[model.positive]
        threshold = float(
            np.clip(1 - model.threshold if is_for_benign else model.threshold, 1e-12, 1)
        )
        unit = _FLOAT32_UNIT if model.in_float32 or not self.view else _FLOAT64_UNIT
        slope = max(threshold * (1 - threshold), unit) if self.gives_logits else 1.0
        error = 4 * unit / slope + (summing_error(self.view.forest, unit) if self.view else 0.0)
        cut = Head(self, None, threshold).cut()
        return Head(replace(self, own_cut=cut, error=error), None, threshold)

    def own_alerts(self, frame: pl.DataFrame) -> Bools:
        return self.reading.attack[self.model.choices(frame)]

    def _settled(self, frame: pl.DataFrame, margin: Floats) -> Floats:
        if self.own_cut is None:
            return margin
        if len(close := np.flatnonzero(np.abs(margin - self.own_cut) <= self.error)):
            above = np.maximum(margin[close], self.own_cut)
            below = np.minimum(margin[close], np.nextafter(self.own_cut, -np.inf))
            margin[close] = np.where(self.own_alerts(frame[close]), above, below)
        return margin

    @property
    def gives_logits(self) -> bool:
        return self.view is not None and self.view.forest.link == "logistic"

    @property
    def rounding(self) -> float:
        return self.error

    @property
    def class_count(self) -> int | None:
        return len(self.reading.classes.names) if self.reading.places else None

    def assess(self, frame: pl.DataFrame) -> tuple[Floats, Floats | None]:
        if self.view:
            margin = self.view.forest.margin(
                run_users_code(self.model.name, self.view.encode, frame)
            )
            if self.own_cut is not None and not self.gives_logits:
                margin = margin.round(12).clip(0, 1)  # so that 8 votes in 10 are 0.8
            return self._settled(frame, margin), None
        found = self.model.probabilities(frame)
        margin = self._settled(frame, self.reading.chance_of_attack(found))
        return margin, self.reading.by_class(found) if self.class_count else None

    def margin(self, frame: pl.DataFrame) -> Floats:
        return self.assess(frame)[0]

    def tree_view(self) -> TreeView | None:
        return self.view

    def facts(self) -> Facts:
        facts = Facts(notes=list(self.notes))
        if not self.view:
            return facts
        forest = self.view.forest
        return facts.updated(input_dimension=forest.n_features, forest_bytes=forest.nbytes)


@dataclass(frozen=True)
class ForeignClasses(ClassModel):
    function: Callable[[pl.DataFrame], Floats]

    def probabilities(self, frame: pl.DataFrame) -> Floats:
        return self.function(frame)
