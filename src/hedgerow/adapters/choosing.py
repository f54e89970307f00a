"""From what the user gave, as a name, a file or an object, to a candidate for the audit."""

import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hedgerow.adapters import stored
from hedgerow.adapters.candidate import Candidate, built_in
from hedgerow.adapters.own_model import OwnModel
from hedgerow.core.errors import InputError, listed
from hedgerow.core.files import free_file_name
from hedgerow.core.options import option
from hedgerow.detectors.registry import DETECTORS, load_model
from hedgerow.flows.dataset import Flows
from hedgerow.model.contract import Model

if TYPE_CHECKING:
    from hedgerow.adapters.fitted import GivenModel

_PICKLES = (".pkl", ".pickle", ".joblib", ".sav", ".pt", ".pth", ".dill")


def _imported(spec: str) -> Any:
    module, _, name = spec.rpartition(":")
    path = Path(module)
    is_file = path.suffix == ".py"
    sys.path.insert(0, str(path.parent.resolve() if is_file else Path.cwd()))
    try:
        return getattr(import_module(path.stem if is_file else module), name)
    except Exception as error:
        raise InputError(
            f"Cannot import {listed([spec])}: {type(error).__name__}: {error}."
        ) from error


def _from_file(path: Path, given: "GivenModel") -> Candidate:
    from hedgerow.adapters import boosters, graphs

    with path.open("rb") as stream:
        head = stream.read(16)
    if path.suffix.lower() in _PICKLES or head.startswith(b"\x80"):
        raise InputError(
            f"{path.name} is a pickle, which can run any code when opened; load it in a module "
            f"of your own and pass {option('detectors', 'module:name')}."
        )
    if head.startswith(b"PK") or path.suffix == ".hedge":
        return stored.from_model(load_model(path), given.name, given.flows)
    if head.startswith(b"tree"):
        return boosters.from_booster(boosters.read_lightgbm_file(path), given)
    if head.lstrip().startswith(b"{"):
        return boosters.from_booster(boosters.read_xgboost_file(path), given)
    return graphs.from_file(path, given)


def _from_estimator(given: "GivenModel") -> Candidate:
    from hedgerow.adapters import constraints, estimators, libraries, refitting

    estimator, name = given.own.model, given.name
    if libraries.is_fitted(estimator):
        found = estimators.from_estimator(given)
    else:
        about = "Your estimator, refitted for each seed"
        found = Candidate(name, about, partial(refitting.refit, estimator, name))
    if (unfitted := constraints.hardenable(estimator)) is None:
        return found
    return replace(found, hardened=partial(refitting.refit_hardened, unfitted, name, found.needs))


def _from_own(own: OwnModel, name: str | None, flows: Flows) -> Candidate:
    """A model file, an estimator, a fitted model, or a function from a frame to scores."""
    from hedgerow.adapters import boosters, classifier, estimators, fitted, libraries, networks

    if isinstance(model := own.model, str | os.PathLike):
        if (path := Path(model)).is_file():
            return _from_file(path, fitted.GivenModel(own, name or path.stem, flows))
        if ":" not in (spec := os.fspath(model)):
            raise InputError(f"The model file {spec} does not exist.")
        found = _imported(spec)
        own = found if isinstance(found, OwnModel) else replace(own, model=found)
        return _from_own(own, name or spec.rpartition(":")[2], flows)
    if isinstance(model, classifier.Classifier) and libraries.is_fitted(model):
        model = model.model_
    if isinstance(model, Model):
        return stored.from_model(model, name or f"given-{model.detector}", flows)
    if isinstance(model, type):
        raise InputError(
            f"{model.__name__} is a class; pass an instance, as in {model.__name__}()."
        )
    name = name or getattr(model, "__name__", "").strip("<>")
    given = fitted.GivenModel(own, name or type(libraries.parts_of(model).last).__name__, flows)
    if boosters.is_booster(model):
        return boosters.from_booster(model, given)
    if libraries.is_instance(model, "torch.nn", "Module"):
        return networks.from_module(given)
    if any(hasattr(model, method) for method in estimators.METHODS):
        return _from_estimator(given)
    if callable(model):
        return fitted.from_function(given)
    raise InputError(
        "A detector is a name, an estimator, a fitted model or a function from a frame to "
        f"scores, not {type(model).__name__}."
    )


def _is_built_in(given: object) -> bool:
    if not isinstance(given, str) or re.search(r"[:./\\]", given):
        return False
    return given in DETECTORS or not Path(given).is_file()


def _names_for(given: object) -> list[str]:
    """For a file or `module:name`, ever longer names: `model`, `old-model`, `v1-old-model`."""
    spec = given.model if isinstance(given, OwnModel) else given
    if not isinstance(spec, str | os.PathLike) or _is_built_in(given):
        return []
    if (path := Path(spec)).is_file():
        words = [*path.absolute().parent.parts[1:], path.stem]
    else:
        words = re.split(r"(?:\.py)?:|[./\\]", os.fspath(spec))
    names = ["-".join(words[-size:]) for size in range(1, len(words) + 1)]
    return [*names, f"{path.stem}-{path.suffix[1:]}"] if path.is_file() else names


def _told_apart(detectors: Sequence[tuple[str | None, Any]]) -> list[str | None]:
    """The name that was given, or else the shortest that no other file could go by."""
    choices = [[] if name else _names_for(given) for name, given in detectors]
    uses = Counter(name for names in choices for name in set(names))
    return [
        name or next(chain((one for one in names if uses[one] == 1), names), None)
        for (name, _), names in zip(detectors, choices, strict=True)
    ]


def candidates_for(detectors: Sequence[tuple[str | None, Any]], flows: Flows) -> list[Candidate]:
    """From pairs of a name, or None, and what was given. A name also stands in files and rules."""
    found: list[Candidate] = []
    # A name or a path that is given twice counts once. Objects may not be comparable.
    specs = [pair if isinstance(pair[1], str) else index for index, pair in enumerate(detectors)]
    detectors = [pair for index, pair in enumerate(detectors) if specs.index(specs[index]) == index]
    # A built-in detector's name never goes to a model that only happens to be called that.
    reserved = {given for name, given in detectors if name is None and isinstance(given, str)}
    reserved &= set(DETECTORS)
    for name, (_, given) in zip(_told_apart(detectors), detectors, strict=True):
        if _is_built_in(given):
            one = built_in(given)
        else:
            one = _from_own(given if isinstance(given, OwnModel) else OwnModel(given), name, flows)
        if name is not None or not one.built_in:
            taken = reserved | {other.name for other in found}
            own_name = free_file_name(name or one.name or "model", taken.__contains__)
            one = replace(one, name=own_name)
        found.append(one)
    return found
