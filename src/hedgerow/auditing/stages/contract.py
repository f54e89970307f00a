"""What a stage is given."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.auditing.timeline import LaterFlows, Traffic
from hedgerow.core.validation import StrictModel
from hedgerow.detectors.job import Job
from hedgerow.flows.roles import Split, TrainingRoles
from hedgerow.flows.rows import Rows
from hedgerow.model.contract import Model
from hedgerow.threat.policy import Policy


class Effort(StrictModel):
    """How many flows and repetitions each stage takes. The defaults are the paper's."""

    noise_rows: int = 50_000
    noise_seeds: int = 5
    attacked_rows: int = 2_000
    attack_seeds: int = 3
    explained_rows: int = 1_000
    hard_case_rows: int = 100


def repeats(policy: Policy, seeds: int, rows: int, enough_rows: int) -> int:
    """How many of the paper's seeds to use under a policy.

    The paper's kind of policy gets them all. Under a policy of actions, a test is repeated only
    until it has covered enough rows, as more would move its mean by less than the sampling error.
    """
    return min(seeds, -(-enough_rows // rows)) if policy.actions else seeds


QUICK_EFFORT = Effort(
    noise_rows=3_000,
    noise_seeds=2,
    attacked_rows=200,
    attack_seeds=1,
    explained_rows=100,
    hard_case_rows=30,
)


@dataclass(frozen=True)
class StageInput:
    """One fitted model and its seed's rows. Frames may carry columns beside the features."""

    model: Model
    job: Job
    split: Split
    effort: Effort
    job_on: Callable[[TrainingRoles], Job]  # the same job, on other rows
    traffic: Traffic
    device_column: str | None = None  # names the sender, and is carried in the frames
    shortcuts: Sequence[str] = ()  # features that nearly give the label
    refit: Callable[[Job], Model] | None = None  # None for a model that came already fitted
    fits_slowly: bool = False  # so it is not refitted for other traffic
    hardened: Callable[[Job], Model] | None = None  # builds the user's estimator, hardened
    # Where the test flows were drawn at random: all of the flows, and those that came later.
    later: tuple[Rows, LaterFlows] | None = None
    is_paired: bool = False  # detectors are compared flow by flow

    @property
    def test(self) -> Rows:
        return self.split.test

    def rng(self, *purpose: int | str) -> np.random.Generator:
        """The same draws for every detector, and different ones for each purpose."""
        words = [zlib.crc32(str(word).encode()) for word in purpose]
        return np.random.default_rng([self.job.seed, *words])

    def sample(self, rows: Rows, most: int, purpose: int | str) -> Rows:
        """At most this many rows, drawn evenly and in random order."""
        return rows.take(self.rng(purpose).permutation(len(rows))[:most])
