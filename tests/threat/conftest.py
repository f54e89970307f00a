import numpy as np
import polars as pl
import pytest

from hedgerow.flows.meanings import STATES
from hedgerow.flows.policies import policies_for
from hedgerow.flows.profile import load_profile

CATEGORIES = {
    "protocol": ["tcp", "udp"],
    "service": ["http", "dns", "-"],
    "outcome": ["answered", "rejected"],
    "zeek state": ["SF", "S0", "S1", "RSTO", "REJ"],
    "argus state": ["FIN", "CON", "RST", "REQ", "INT"],
}
assert set(STATES) <= set(CATEGORIES)


@pytest.fixture(scope="session")
def messy_flows():
    """From a profile's name to flows that satisfy no formula, their kinds, and the profile."""

    def make(profile_name, rows=150, missing=0.03):
        profile, rng = load_profile(profile_name), np.random.default_rng(0)
        profile = profile.model_copy(update={"policies": policies_for(profile)})
        listed = [name for spec in profile.policies.values() for name in spec.change]
        columns = {}
        for index, name in enumerate(dict.fromkeys([*profile.meanings, *listed])):
            choices = CATEGORIES.get(profile.meanings.get(name))
            if choices and profile_name != "ciciot2023":  # its protocols are shares
                columns[name] = rng.choice(choices, rows)
                continue
            values = rng.lognormal(2, 3, rows) * (rng.random(rows) > 0.15)
            values = np.round(values) if index % 2 else values
            columns[name] = np.where(rng.random(rows) < missing, np.nan, values)
        frame = pl.DataFrame(columns).fill_nan(None)
        kinds = {one.name: "number" if one.dtype.is_numeric() else "category" for one in frame}
        return frame, kinds, profile

    return make


@pytest.fixture(scope="session")
def wild_values():
    """Changes of every size, projected into a cohort's box."""

    def make(cohort, budget, rng):
        shape, rows = cohort.original.shape, np.arange(len(cohort))
        wild = cohort.original + rng.standard_normal(shape) * 10 ** rng.uniform(-3, 9, shape)
        return cohort.project(rows, wild, cohort.box(budget))

    return make
