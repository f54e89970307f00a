"""Every built-in detector by name. A detector's module is imported only when it is used."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from hedgerow.core.errors import InputError, listed
from hedgerow.model.archive import read_archive
from hedgerow.model.contract import Model
from hedgerow.model.manifest import StoredTypes

if TYPE_CHECKING:
    from hedgerow.detectors.job import Job
    from hedgerow.model.scorer import Scorer

NEURAL_HINT = "The papers' networks need PyTorch: install Hedgerow with the extra 'neural'."


def lazy(place: str, *arguments: object) -> Callable[..., Any]:
    """The function at `module:name` in this package, imported when it is first called."""
    return lambda *given: resolve_name(f"{__package__}.{place}")(*given, *arguments)


@dataclass(frozen=True)
class Layer:
    """One scorer of a detector. Calibration and a threshold are added for it."""

    fit: Callable[["Job"], "Scorer"]
    paper_rows: bool = False  # calibrated as the stress-testing paper does: distinct, unweighted
    shifts: bool = True  # off where a shift would set the alerts against its own choice of class
    proved: bool = False
    obstacle: Callable[["Job"], str | None] | None = None  # why it cannot be fitted, if it cannot
    tuned_as: str | None = None  # the detector whose search chooses its settings


@dataclass(frozen=True)
class Detector:
    """It alerts when any of its `layers` does, unless `fit_model` makes a Model of another kind."""

    about: str
    layers: tuple[Layer, ...] = ()
    fit_model: Callable[["Job"], Model] | None = None
    # For `train`, of a detector that learns from flows in time order: from the source, the schema,
    # the local networks and the false-alarm rate. A Job would hold all the flows in memory.
    fit_source: Callable[..., Model] | None = None
    neural: bool = False
    audited_by_default: bool = False
    fit_cost: float = 4.0  # its rough share of an audit's time, for the progress bar
    unproved_twin: str | None = None  # the same without a proof: its fallback, and its yardstick
    ablation: bool = False  # it is in the stress-testing paper's Table 7

    @property
    def sequential(self) -> bool:
        return self.fit_source is not None

    @property
    def is_available(self) -> bool:
        return not self.neural or all(find_spec(module) for module in ("torch", "onnx"))

    @property
    def family(self) -> str:
        """Detectors of a family share fitted parts. One that learns a history has none."""
        return self.unproved_twin or next((one.tuned_as or "" for one in self.layers), "")

    def obstacle(self, job: "Job") -> str | None:
        found = (layer.obstacle(job) for layer in self.layers if layer.obstacle)
        return next(filter(None, found), None)


def _stress_tested(function: str, about: str, fit_cost: float = 4.0) -> Detector:
    layer = Layer(lazy(f"cnn.fitting:{function}"), paper_rows=True, tuned_as="cnn")
    return Detector(
        about, (layer,), neural=True, audited_by_default=True, fit_cost=fit_cost, ablation=True
    )


# The privacy paper's pipeline and its comparisons: an encoder, a classifier, and both in words.
CAPSULE_PIPELINES = {
    "scae-agru": ("scae", "agru", "An attention GRU on a capsule auto-encoder's code"),
    "scae-dnn": ("scae", "dnn", "A dense network on the capsules"),
    "scae-cnn": ("scae", "cnn", "A convolutional network on the capsules"),
    "scae-rnn": ("scae", "rnn", "A plain recurrent network on the capsules"),
    "scae-lstm": ("scae", "lstm", "An LSTM on the capsules"),
    "scae-alstm": ("scae", "alstm", "An attention LSTM on the capsules"),
    "scae-mogrifier": ("scae", "mogrifier", "A Mogrifier LSTM on the capsules"),
    "scae-transformer": (
        "scae",
        "transformer",
        "A transformer and an attention LSTM on the capsules",
    ),
    "ae-agru": ("ae", "agru", "An attention GRU on a plain auto-encoder's code"),
    "sae-agru": ("sae", "agru", "An attention GRU on a sparse auto-encoder's code"),
    "cae-agru": ("cae", "agru", "An attention GRU on capsules that are not sparse"),
    "agru": ("", "agru", "An attention GRU on the unencoded columns"),
}


def _pipeline(name: str, by_default: bool = False) -> Detector:
    encoder, classifier, about = CAPSULE_PIPELINES[name]
    layer = Layer(
        lazy("capsules.fitting:fit_pipeline", encoder, classifier), shifts=False, tuned_as=name
    )
    return Detector(about, (layer,), neural=True, audited_by_default=by_default)


_BOOSTER = Layer(lazy("booster:fit_booster"), tuned_as="booster")
_HARDENED = Layer(
    lazy("hardened:fit_hardened"),
    proved=True,
    obstacle=lazy("hardened:why_not_hardened"),
    tuned_as="hardened",
)

DETECTORS: dict[str, Detector] = {
    "cnn-iwho-rf": _stress_tested(
        "fit_cnn_iwho_rf", "A random forest on CNN latents that IWHO-Lite chose", fit_cost=25.0
    ),
    "cnn-rf": _stress_tested("fit_cnn_rf", "A random forest on all of the CNN's latents"),
    "cnn": _stress_tested("fit_cnn", "The CNN alone"),
    "forest": Detector(
        "A random forest on the flow columns",
        (Layer(lazy("forest:fit_forest"), paper_rows=True, tuned_as="forest"),),
        audited_by_default=True,
        ablation=True,
    ),
    "booster": Detector("LightGBM on the flow columns", (_BOOSTER,), audited_by_default=True),
    "hardened": Detector(
        "A booster that no action of the sender can evade",
        (_HARDENED,),
        audited_by_default=True,
        unproved_twin="booster",
    ),
    "layered": Detector(
        "Alerts when booster or hardened does",
        (_BOOSTER, _HARDENED),
        audited_by_default=True,
        unproved_twin="booster",
    ),
    "scae-agru": _pipeline("scae-agru", by_default=True),
    "private": Detector(
        "scae-agru with a code that carries the class and little else",
        (
            Layer(
                lazy("capsules.fitting:fit_private"),
                obstacle=lazy("false_alarms:why_too_noisy"),
                tuned_as="scae-agru",
            ),
        ),
        neural=True,
        audited_by_default=True,
    ),
    **{name: _pipeline(name) for name in CAPSULE_PIPELINES if name != "scae-agru"},
    "novelty": Detector(
        "Learns each device's normal traffic",
        fit_model=lazy("novelty.training:fit_novelty"),
        fit_source=lazy("novelty.training:train_novelty"),
    ),
}
SHIPPED_DETECTORS = dict(DETECTORS)
DEFAULT_WITH_LABELS, DEFAULT_WITHOUT_LABELS = "layered", "novelty"

# Each key is a class's `stored_as`. A model file can name only these, so it imports nothing else.
STORED_TYPES: StoredTypes = {
    name: partial(resolve_name, f"hedgerow.{place}")
    for name, place in {
        "flow-model": "model.flow_model:FlowModel",
        "trees": "model.tree_scorer:TreeScorer",
        "hardened-trees": "model.hardened_scorer:HardenedScorer",
        "namer": "model.class_predictor:ClassPredictor",
        "novelty": "detectors.novelty.model:NoveltyModel",
        "cnn": "detectors.cnn.scorer:CnnScorer",
        "capsules": "detectors.capsules.scorer:CapsuleScorer",
        "private": "detectors.capsules.scorer:PrivateScorer",
    }.items()
}


def find_detector(name: str) -> Detector:
    if name not in DETECTORS:
        raise InputError(
            f"There is no detector {listed([name])}; choose from {', '.join(DETECTORS)}."
        )
    if not DETECTORS[name].is_available:
        raise InputError(f"Cannot fit {name}. {NEURAL_HINT}")
    return DETECTORS[name]


def load_model(path: Path) -> Model:
    model: Model = read_archive(path, Model, STORED_TYPES)  # type: ignore[type-abstract]
    if all(head.proof or not head.proved for head in model.heads):
        return model
    migrated: Model = lazy("proofs:with_todays_proofs")(model, path.name)
    return migrated
