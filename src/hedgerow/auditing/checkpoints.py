"""Finished steps on disk, so that an interrupted audit resumes."""

import dataclasses
import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock
from pydantic import BaseModel

from hedgerow.auditing.environment import versions
from hedgerow.auditing.findings import Findings
from hedgerow.auditing.plan import AuditPlan
from hedgerow.auditing.trial import Step
from hedgerow.core.errors import InputError
from hedgerow.core.files import replacing, write_whole
from hedgerow.core.progress import log
from hedgerow.detectors.registry import load_model
from hedgerow.flows.rows import Rows
from hedgerow.model.contract import Model


def _as_json(value: object) -> object:
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, Rows):
        arrays = (value.frame.hash_rows().to_numpy(), value.class_index, value.count)
        return [arrays, value.frame.columns, value.classes.names, value.classes.benign]
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else repr(value)


def _fingerprint(plan: AuditPlan, detectors: Sequence[str]) -> str:
    """Changes with the rows, the detectors, any setting, any library's version, or our source."""
    digest = hashlib.sha256(json.dumps([plan, detectors, versions()], default=_as_json).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:32]


class Checkpoints:
    """One audit's steps, in a folder of their own. Anything unreadable counts as not done."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _path(self, step: Step, suffix: str) -> Path:
        return self.folder / f"{step.detector}-{step.seed}-{step.name}{suffix}"

    def model_path(self, step: Step) -> Path:
        return self._path(step, ".hedge")

    def findings(self, step: Step) -> Findings | None:
        try:
            found = Findings.model_validate_json(self._path(step, ".json").read_bytes())
            for path in self._path(step, ".tables").glob("*.parquet"):
                found.tables[path.stem] = pl.read_parquet(path, glob=False)
        except (OSError, ValueError, pl.exceptions.PolarsError):
            return None
        return found

    def model(self, step: Step) -> Model | None:
        try:
            return load_model(self.model_path(step))
        except InputError:
            return None

    def keep(self, step: Step, findings: Findings, model: Model | None) -> None:
        if model:
            self.model_path(step).unlink(missing_ok=True)
            model.save(self.model_path(step))
        for name, table in findings.tables.items():
            with replacing(self._path(step, ".tables") / f"{name}.parquet") as stream:
                table.write_parquet(stream)
        write_whole(self._path(step, ".json"), findings.model_dump_json(by_alias=True))


@contextmanager
def checkpoints_in(
    parent: Path, plan: AuditPlan, detectors: Sequence[str]
) -> Iterator[Checkpoints]:
    """They are removed if the block ends without an error. Other audits' are never touched."""
    folder = parent / _fingerprint(plan, detectors)
    parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        log.warning("The very same audit is running into this folder; waiting for it to end.")
        lock.acquire()
    try:
        yield Checkpoints(folder)
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        lock.release()
