"""Finished trials on disk, so that an interrupted search resumes. It holds no flows."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from hedgerow.core.outputs import Output, OutputKind
from hedgerow.core.validation import StrictModel
from hedgerow.detectors.job import Job
from hedgerow.version import __version__

JOURNAL = OutputKind("a journal of tuning", lambda head: head.startswith(b'{"hedgerow_tuning":'))


class Attempt(StrictModel):
    """One trial."""

    settings: dict[str, int | float]
    first_loss: float | None  # on a part of the fit rows; None if it could not be fitted
    loss: float | None  # None if it was pruned


class _Searches(StrictModel):
    hedgerow_tuning: dict[str, list[Attempt]]


def search_key(job: Job, detector: str) -> str:
    """Changes with all that a trial's loss depends on, which the number of trials is not."""
    given = job.schema.model_dump_json(), job.settings.model_dump_json(exclude={"tune"})
    digest = hashlib.sha256(repr((__version__, detector, given)).encode())
    for rows in vars(job.roles).values():
        for array in (rows.feature_hash, rows.class_index, rows.count):
            digest.update(array.tobytes())
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Journal:
    """One search's part of the file."""

    path: Path
    key: str

    def _searches(self) -> dict[str, list[Attempt]]:
        Output(self.path, JOURNAL).require_own()
        with suppress(FileNotFoundError, ValidationError):
            return _Searches.model_validate_json(self.path.read_bytes()).hedgerow_tuning
        return {}

    def read(self) -> list[Attempt]:
        return self._searches().get(self.key, [])

    def write(self, attempts: list[Attempt]) -> None:
        searches = _Searches(hedgerow_tuning=self._searches() | {self.key: attempts})
        with Output(self.path, JOURNAL).writing() as stream:
            stream.write(searches.model_dump_json().encode())
