import pytest

import hedgerow
from hedgerow.adapters.choosing import candidates_for
from hedgerow.detectors.settings import Settings
from hedgerow.detectors.training import labelled_job


@pytest.fixture(scope="session")
def adopt():
    """From a user's detector and some flows to its candidate and a job, with no audit."""

    def make(detector, flows, **options):
        flows = hedgerow.read_flows(flows, **options)
        (candidate,) = candidates_for([(None, detector)], flows)
        return candidate, labelled_job(flows, [], 0, Settings.of(quick=True))

    return make


@pytest.fixture(scope="session")
def built(adopt):
    """The Model that an audit would make of it."""

    def make(detector, flows, **options):
        candidate, job = adopt(detector, flows, **options)
        return candidate.build(job)

    return make
