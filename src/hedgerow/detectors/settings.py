"""Everything that changes how detectors are fitted."""

from collections.abc import Mapping
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from hedgerow.core.errors import InputError
from hedgerow.core.options import option
from hedgerow.core.validation import Positive, StrictModel, validated
from hedgerow.flows.roles import MAX_FIT_ROWS
from hedgerow.sharing.randomised_response import DEFAULT_EPSILON

Count = Annotated[int, Field(ge=1)]
# Past 30, a false symbol is too rare for 53 random bits to draw it at the stated rate.
Epsilon = Annotated[float, Field(gt=0, le=30)]


class BoosterSettings(StrictModel):
    trees: Count = 400
    leaves: Annotated[int, Field(ge=2, le=4096)] = 63
    learning_rate: Positive = 0.05
    leaf_rows: Count = 20  # the fewest in a leaf; a table of under 50 times as many gets fewer
    column_share: Annotated[float, Field(gt=0, le=1)] | None = None  # that each tree sees
    l2: Annotated[float, Field(ge=0)] = 1.0
    namer_trees: Count = 100  # of the class predictor


class CnnSettings(StrictModel):
    epochs: Count = 15
    batch: Annotated[int, Field(ge=4)] = 2048
    learning_rate: Positive = 0.001
    patience: Count = 4


class SearchSettings(StrictModel):
    """IWHO-Lite. The `finalists` get twice the trees, and their best third four times."""

    horses: Annotated[int, Field(ge=11)] = 16  # mating needs three groups
    iterations: Count = 25
    restarts: Count = 3
    trees: Count = 25
    finalists: Count = 12
    size_penalty: Annotated[float, Field(ge=0)] = 0.05
    rows: Annotated[int, Field(ge=100)] = 50_000


class CapsuleSettings(StrictModel):
    """`scae-agru` and all of its comparisons."""

    columns: Count = 32
    scaling: Literal["quantile", "minmax"] = "quantile"
    # Cosines of each column, given beside it. By default a larger table gets more.
    waves: Annotated[int, Field(ge=0, le=12)] | None = None
    capsules: Count = 2
    capsule_width: Count = 10
    nodes: Count = 140
    encoder_layers: Annotated[int, Field(ge=0)] = 1  # hidden ones; the decoder has as many
    sparsity: Annotated[float, Field(gt=0, lt=1)] = 0.05
    sparsity_weight: Annotated[float, Field(ge=0)] = 0.1
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.17
    loss: Literal["cross-entropy", "mse"] = "cross-entropy"
    pretraining_epochs: Annotated[int, Field(ge=0)] = 1  # for each layer
    # The paper gives both 20 epochs at 121 and 10 at 100. Either stops short on rare classes.
    epochs: Count = 40
    batch: Count = 512
    most_batches: Count = 200  # in an epoch
    learning_rate: Positive = 0.018
    # Without it, on repetitive flows the code can grow until the GRU saturates and stops learning.
    weight_decay: Annotated[float, Field(ge=0)] = 0.09


class PrivateSettings(StrictModel):
    epsilon: Epsilon = DEFAULT_EPSILON
    spare_symbols: Annotated[int, Field(ge=0, le=256)] = 0  # beyond one for each class


class Settings(StrictModel):
    quick: bool = False
    device: Literal["auto", "cpu", "cuda"] = "auto"
    max_fpr: Annotated[float, Field(ge=0, lt=1)] | None = None
    fit_rows: Annotated[int, Field(ge=100)] = MAX_FIT_ROWS
    forest_trees: Count = 300
    # Each split of `forest` tries the number of columns to this power.
    forest_split_power: Annotated[float, Field(gt=0, le=1)] = 0.5
    tune: Annotated[int, Field(ge=0)] = 0  # trials
    fixed: tuple[str, ...] = ()  # settings that the user gave, which tuning leaves alone
    journal: Path | None = Field(
        default=None, exclude=True
    )  # where tuning keeps its finished trials
    booster: BoosterSettings = BoosterSettings()
    cnn: CnnSettings = CnnSettings()
    search: SearchSettings = SearchSettings()
    scae: CapsuleSettings = CapsuleSettings()
    private: PrivateSettings = PrivateSettings()

    @classmethod
    def of(cls, *, quick: bool = False, changes: Mapping[str, object] | None = None) -> Self:
        """The full or the quick settings, with `changes` such as `{"booster.trees": 200}`."""
        given = {
            "quick": quick,
            "fixed": sorted(
                key for key in changes or () if "." in key or key.startswith("forest_")
            ),
            **(changes or {}),
        }
        settings = cls().changed({**(_QUICK if quick else {}), **given})
        if not settings.tune:
            return settings.changed({"fixed": ()})
        if not find_spec("optuna"):
            raise InputError(
                f"{option('tune')} needs Optuna: install Hedgerow with the extra 'tune'."
            )
        return settings

    def changed(self, changes: Mapping[str, object]) -> Self:
        nested: dict[str, Any] = self.model_dump() | {"journal": self.journal}
        for path, value in changes.items():
            section, _, name = path.partition(".")
            if name and isinstance(nested.get(section), dict):
                nested[section][name] = value
            else:
                nested[path] = value
        return validated(type(self), nested, "A setting")


_QUICK = {
    "fit_rows": 15_000,
    "forest_trees": 100,
    "booster.trees": 200,
    "booster.learning_rate": 0.1,
    "booster.namer_trees": 40,
    "cnn.epochs": 6,
    "cnn.batch": 256,
    "cnn.learning_rate": 0.002,
    "search.iterations": 5,
    "search.restarts": 1,
    "search.trees": 10,
    "search.finalists": 6,
    "search.rows": 10_000,
    "scae.epochs": 15,
    "scae.sparsity_weight": 0.5,  # a short training would not get there otherwise
    "scae.batch": 121,
    "scae.learning_rate": 0.008,
    "scae.most_batches": 100,
}


def require_seed(seed: int) -> None:
    if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise InputError(f"A seed is a whole number from 0 to 4,294,967,295, not {seed!r}.")
