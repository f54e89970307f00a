import os
import pickle

import pytest
from filelock import FileLock

import hedgerow


@pytest.fixture(scope="session")
def small():
    """Options for an audit that takes a few seconds."""
    return {
        "quick": True,
        "settings": {"booster.trees": 40, "booster.namer_trees": 5, "forest_trees": 20},
    }


@pytest.fixture(scope="session")
def sender_only(small):
    """The same under the one policy that decides the verdict."""
    return small | {"policies": "sender"}


@pytest.fixture(scope="session")
def audited(farm_csv, small, tmp_path_factory):
    """A two-seed audit of the tree detectors, and its folder. Parallel workers share one."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    out, kept = shared / "audited", shared / "audited.pickle"
    with FileLock(shared / "audited.lock"):
        if not kept.exists():
            detectors = ["forest", "booster", "hardened", "layered"]
            report = hedgerow.audit(farm_csv, detectors=detectors, seeds=[1, 2], out=out, **small)
            kept.write_bytes(pickle.dumps(report))
    return pickle.loads(kept.read_bytes()), out


@pytest.fixture(scope="session")
def means():
    def of(report, detector, stage, metric, policy=None):
        """Means by level, in order."""
        wanted = (detector, stage, metric)
        return [
            row["mean"]
            for row in report.summary
            if (row["detector"], row["stage"], row["metric"]) == wanted
            and policy in (None, row["policy"])
        ]

    return of
