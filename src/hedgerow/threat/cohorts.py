"""The kind of cohort that each kind of policy needs."""

import polars as pl

from hedgerow.threat.cohort import Cohort
from hedgerow.threat.policy import Policy
from hedgerow.threat.sender_bounds import BoundedSenderCohort
from hedgerow.threat.splitting import SplitCohort


def cohort_of(policy: Policy, frame: pl.DataFrame) -> Cohort:
    if "split" in policy.actions:
        return SplitCohort(policy, frame)
    return BoundedSenderCohort(policy, frame) if policy.actions else Cohort(policy, frame)
