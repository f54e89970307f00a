"""From what the user gave, as a name, a file or an object, to a candidate for the audit."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from itertools import chain, count
from pathlib import Path
from typing import Any

from hedgerow.adapters import stored
from hedgerow.adapters.candidate import Candidate, built_in
from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.detectors.registry import DETECTORS, load_model
from hedgerow.flows.dataset import Flows
from hedgerow.model.contract import Model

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


def _from_file(path: Path, flows: Flows) -> Candidate:
    from hedgerow.adapters import boosters, graphs

    with path.open("rb") as stream:
        head = stream.read(16)
    if path.suffix.lower() in _PICKLES or head.startswith(b"\x80"):
        raise InputError(
            f"{path.name} is a pickle, which can run any code when opened; load it in a module "
            f"of your own and pass {option('detectors', 'module:name')}."
        )
    if head.startswith(b"PK") or path.suffix == ".hedge":
        return stored.from_model(load_model(path), path.stem, flows)
    if head.startswith(b"tree"):
        return boosters.from_lightgbm_file(path, flows)
    if head.lstrip().startswith(b"{"):
        return boosters.from_xgboost_file(path, flows)
    return graphs.from_file(path, flows)


def _from_object(given: Any, flows: Flows, name: str | None = None) -> Candidate:
    """An estimator, a fitted model, or a function from a frame to scores."""
    from hedgerow.adapters import boosters, estimators, scorer

    if isinstance(given, Model):
        return stored.from_model(given, name or f"given-{given.detector}", flows)
    if isinstance(given, type):
        raise InputError(
            f"{given.__name__} is a class; pass an instance, as in {given.__name__}()."
        )
    name = name or getattr(given, "__name__", "").strip("<>") or estimators.name_of(given)
    if found := boosters.from_object(given, name, flows):
        return found
    if any(hasattr(given, method) for method in estimators.METHODS):
        return estimators.from_estimator(given, name, flows)
    if callable(given):
        return scorer.from_function(given, name, flows)
    raise InputError(
        "A detector is a name, an estimator, a fitted model or a function from a frame to "
        f"scores, not {type(given).__name__}."
    )


def _candidate(given: Any, flows: Flows, name: str | None) -> Candidate:
    if not isinstance(given, str | os.PathLike):
        return _from_object(given, flows, name)
    spec = os.fspath(given)
    is_word = isinstance(given, str) and not re.search(r"[:./\\]", spec)
    if is_word and (spec in DETECTORS or not Path(spec).is_file()):
        return built_in(spec)
    if Path(spec).is_file():
        return _from_file(Path(spec), flows)
    if ":" not in spec:
        raise InputError(f"The model file {spec} does not exist.")
    return _from_object(_imported(spec), flows, spec.rpartition(":")[2])


def candidates_for(detectors: Sequence[tuple[str | None, Any]], flows: Flows) -> list[Candidate]:
    """From pairs of a name, or None, and what was given. A name also stands in files and rules."""
    found: list[Candidate] = []
    specs = [pair if isinstance(pair[1], str) else index for index, pair in enumerate(detectors)]
    # A built-in detector's name never goes to a model that only happens to be called that.
    reserved = {given for name, given in detectors if name is None and isinstance(given, str)}
    for index, (name, given) in enumerate(detectors):
        if specs.index(specs[index]) < index:
            continue
        one = _candidate(given, flows, name)
        if name is not None or not one.built_in:
            stem = re.sub(r"[^\w.-]+", "-", name or one.name) or "model"
            taken = reserved & set(DETECTORS) | {other.name for other in found}
            numbered = (f"{stem}-{number}" for number in count(2))
            one = replace(one, name=next(n for n in chain([stem], numbered) if n not in taken))
        found.append(one)
    return found
