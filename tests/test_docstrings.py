"""Every public function has an example, and every example runs."""

import doctest
import inspect
import pkgutil
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import hedgerow
import hedgerow.trees
from hedgerow.flows.dataset import Flows
from hedgerow.model.contract import Model
from hedgerow.report.report import Report
from hedgerow.trees import Binned, Forest

SOURCE = Path(hedgerow.__file__).parent
WITH_EXAMPLES = [
    module.name
    for module in pkgutil.walk_packages([str(SOURCE)], "hedgerow.")
    if not module.ispkg
    and ">>> " in SOURCE.parent.joinpath(*module.name.split(".")).with_suffix(".py").read_text()
]
METHODS = {
    Model: "score explain to_shap encode save",
    Report: "to_frame model save",
    Flows: "to_frame",
    Binned: "apply",
    Forest: " ".join(name for name in vars(Forest) if name[0] != "_"),
}


@pytest.fixture(scope="module")
def folder(farm, tmp_path_factory):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    farm.write_csv(folder / "flows.csv")
    hedgerow.train(farm, quick=True).save(folder / "farm.hedge")
    shutil.copy(Path(__file__).parent / "stored/private.hedge", folder)
    hedgerow.audit(farm, detectors="booster", quick=True, out=folder / "audit")
    return folder


def test_every_public_function_has_an_example():
    public = [getattr(one, name) for one in (hedgerow, hedgerow.trees) for name in one.__all__]
    public += [getattr(kind, name) for kind, names in METHODS.items() for name in names.split()]
    functions = [one for one in public if inspect.isroutine(one)]
    assert [one.__qualname__ for one in functions if ">>> " not in (one.__doc__ or "")] == []


@pytest.mark.usefixtures("little_effort")
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    x = np.random.default_rng(0).normal(size=(200, 3))
    forest = Forest.from_sklearn(RandomForestClassifier(10, random_state=0).fit(x, x[:, 0] > 0))
    given = {"hedgerow": hedgerow, "x": x, "y": x[:, 0] > 0, "forest": forest}
    failed, tried = doctest.testmod(import_module(name), extraglobs=given)
    assert tried and not failed
