"""What a model says of a batch of flows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools, Floats, Ints
from hedgerow.flows.labels import Classes


class Explanation(NamedTuple):
    reasons: pl.Series  # in words
    evidence: pl.DataFrame  # the numbers behind them, such as a `shap.COLUMN` for each feature


def outside_ranges(
    flows: pl.DataFrame, ranges: Mapping[str, tuple[float, float]]
) -> dict[str, Bools]:
    """The part of `Verdicts.unusual` that every model has. A missing value is not outside."""
    outside = flows.select(
        (~pl.col(name).is_between(*span)).fill_null(False) for name, span in ranges.items()
    )
    return {f"have {one.name} outside its usual range": one.to_numpy() for one in outside}


class Verdicts(ABC):
    """One entry for each flow. All but the score and the alert are worked out only when asked."""

    score: Floats  # from 0 to 1
    alert: Bools
    classes: Classes
    proved: Bools | None = None  # None if the model proves no alert against evasion

    @property
    @abstractmethod
    def class_index(self) -> Ints:
        """Into `classes`: an attack class exactly where the flow alerts."""

    @abstractmethod
    def explain(self, rows: Ints, device_names: Mapping[str, str] | None = None) -> Explanation:
        """Why each of these flows alerts, or why it does not."""

    @abstractmethod
    def unusual(self) -> dict[str, Bools]:
        """For each way to differ from the training flows, in words, the flows that do."""

    def class_probabilities(self) -> Floats | None:
        """(rows, classes), from whatever names the class, if that gives probabilities."""
        return None

    def base_values(self) -> Floats | None:
        """What each flow's Shapley values are measured from, if its evidence is such values."""
        return None

    def raised(self, rows: Ints) -> dict[str, Bools]:
        """For these alerts, every attack class that each one raises, in order of precedence."""
        found = self.class_index[rows]
        return {self.classes.names[index]: found == index for index in np.unique(found)}

    def caveats(self, attack: Bools) -> list[str]:
        """What an audit should add to its figures, given which of the flows are attacks."""
        return []

    def table(self, identifiers: pl.DataFrame) -> pl.DataFrame:
        """The rows of `score`."""
        names = pl.Series(self.classes.names, dtype=pl.String)
        columns = {
            "score": self.score,
            "alert": self.alert,
            "class": names.gather(self.class_index),
        }
        columns |= {f"input.{v.name}" if v.name in columns else v.name: v for v in identifiers}
        return pl.DataFrame(columns | ({} if self.proved is None else {"proved": self.proved}))
