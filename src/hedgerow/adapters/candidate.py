"""A detector that an audit can build for each seed: one of ours, or someone else's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from hedgerow.detectors.job import Job
from hedgerow.detectors.registry import find_detector
from hedgerow.detectors.training import fit_model
from hedgerow.flows.values import Kind
from hedgerow.model.contract import Model


@dataclass(frozen=True)
class Candidate:
    name: str
    about: str
    build: Callable[[Job], Model]
    built_in: str | None = None  # its name in the registry
    already_fitted: bool = False
    needs: dict[str, Kind] = field(default_factory=dict)  # columns, which may not be features
    # Builds the hardened form of the user's estimator, where `hedgerow.harden` can take it.
    # It raises InputError where the job's policies leave nothing to harden it against.
    hardened: Callable[[Job], Model] | None = None
    # As in the registry's Detector.
    sequential: bool = False
    fit_cost: float = 1.0
    unproved_twin: str | None = None
    family: str = ""  # without one, it is audited in the calling process

    @property
    def fits_slowly(self) -> bool:
        return bool(self.built_in and find_detector(self.built_in).neural)

    @property
    def heads(self) -> int:
        """As far as is known before it is built."""
        return len(find_detector(self.built_in).layers) if self.built_in else 1

    def obstacle(self, job: Job) -> str | None:
        """Why it cannot be fitted on this job, if that is known in advance."""
        return find_detector(self.built_in).obstacle(job) if self.built_in else None


def built_in(name: str) -> Candidate:
    detector = find_detector(name)
    return Candidate(
        name,
        detector.about,
        partial(fit_model, name),
        built_in=name,
        sequential=detector.sequential,
        fit_cost=detector.fit_cost,
        unproved_twin=detector.unproved_twin,
        family=detector.family,
    )
