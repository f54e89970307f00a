import pytest

import hedgerow


@pytest.fixture(scope="session")
def small():
    """Options for an audit that takes a few seconds."""
    return {
        "quick": True,
        "settings": {"booster.trees": 40, "booster.namer_trees": 5, "forest_trees": 20},
    }


@pytest.fixture(scope="session")
def audited(farm_csv, small, tmp_path_factory):
    """A two-seed audit of the tree detectors, and its folder."""
    out = tmp_path_factory.mktemp("audit")
    detectors = ["forest", "booster", "hardened", "layered"]
    return hedgerow.audit(farm_csv, detectors=detectors, seeds=[1, 2], out=out, **small), out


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
