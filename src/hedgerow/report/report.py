"""What `hedgerow.audit` and `hedgerow.load_report` return."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl
from pydantic import JsonValue

from hedgerow.auditing.results import FORMAT, Results
from hedgerow.core.errors import InputError
from hedgerow.core.validation import validated
from hedgerow.detectors.registry import load_model
from hedgerow.flows.writing import as_csv
from hedgerow.model.contract import Model
from hedgerow.report.cells import View
from hedgerow.report.folder import Content, Folder
from hedgerow.report.tables.collection import all_tables

PAGE, RESULTS = "report.html", "results.json"
MAX_RESULTS_BYTES = 2**30


class Report:
    """`typed_results` has the content of results.json as typed objects."""

    def __init__(self, results: Results, models: dict[str, Model | Path]) -> None:
        self.typed_results, self._models = results, models

    def __repr__(self) -> str:
        return f"<Report: {self.typed_results.headline}>"

    @classmethod
    def load(cls, given: Path) -> Self:
        path = given / RESULTS if given.is_dir() else given
        if not path.is_file():
            raise InputError(f"{path} does not exist, so no audit was saved there.")
        if path.stat().st_size > MAX_RESULTS_BYTES:
            raise InputError(f"{path} is over 1 GiB, the limit.")
        try:
            content = json.loads(path.read_bytes())
            is_newer = content["format"] > FORMAT
        except (ValueError, TypeError, KeyError, RecursionError):
            raise InputError(f"{path} is not an audit's results, or is cut short.") from None
        if is_newer:
            raise InputError(
                f"{path} has results format {content['format']}, and this release reads up to "
                f"{FORMAT}; upgrade Hedgerow."
            )
        results = validated(Results, content, str(path))
        files = {run.model: path.parent / run.model for run in results.runs if run.model}
        return cls(
            results, {name: file.resolve() for name, file in files.items() if file.is_file()}
        )

    @cached_property
    def results(self) -> dict[str, JsonValue]:
        """The content of results.json.

        >>> hedgerow.load_report("audit").results["data"]["rows"]
        3000
        """
        return self.typed_results.model_dump(mode="json", by_alias=True)

    @property
    def summary(self) -> list[dict[str, str | float | None]]:
        """`detector`, `stage`, `policy`, `level`, `metric`, `mean` and `std` for every measure.

        >>> hedgerow.load_report("audit").summary[0]["detector"]
        'booster'
        """
        return [row.model_dump() for row in self.typed_results.summary]

    @property
    def passed(self) -> bool:
        """Whether every rule in `require` held.

        >>> hedgerow.load_report("audit").passed
        True
        """
        return all(result.passed for result in self.typed_results.requirements)

    def to_frame(self) -> pl.DataFrame:
        """The summary as a table.

        >>> hedgerow.load_report("audit").to_frame().filter(stage="clean", metric="f1").height
        1
        """
        return pl.DataFrame(self.summary, infer_schema_length=None)

    def model(self, detector: str, seed: int | None = None) -> Model:
        """A built-in detector as it was tested: for this seed, or the first.

        >>> hedgerow.load_report("audit").model("booster").detector
        'booster'
        """
        for run in self.typed_results.runs_of(detector):
            if seed in (None, run.seed) and run.model:
                if (found := self._models.get(run.model)) is None:
                    raise InputError(f"{run.model} is no longer beside {RESULTS}.")
                return load_model(found) if isinstance(found, Path) else found
        raise InputError(f"This audit trained no {detector} model for that seed.")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write report.html, results.json, the tables as CSV, and the models.

        >>> hedgerow.load_report("audit").save("audit-copy")
        >>> Path("audit-copy/report.html").is_file()
        True
        """
        from hedgerow.report.page import render

        view, path = View(self.typed_results), Path(folder)
        tables = all_tables(view)
        frames = {key: table.frame() for key, table in tables.items()}
        frames["summary"] = self.to_frame()
        if view.data.simulated:
            frames = {key: frame.with_columns(simulated=True) for key, frame in frames.items()}
        files: dict[str, Content] = {
            f"table-{key}.csv": as_csv(frame) for key, frame in frames.items()
        }
        files |= self._models
        content = self.typed_results.model_dump(mode="json", by_alias=True)
        files[RESULTS] = json.dumps(content, indent=1, allow_nan=False)
        files[PAGE] = render(view, tables)
        Folder(path).write(files, drops_other_tables=True)
        self._models = {
            name: (path / name).resolve() if isinstance(model, Path) else model
            for name, model in self._models.items()
        }
