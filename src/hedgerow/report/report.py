"""What `hedgerow.audit` and `hedgerow.load_report` return."""

import html
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl
from pydantic import JsonValue

from hedgerow.auditing.results import FORMAT, Results
from hedgerow.core.errors import InputError, listed
from hedgerow.core.progress import track
from hedgerow.core.validation import validated
from hedgerow.detectors.registry import load_model
from hedgerow.flows.writing import as_csv
from hedgerow.model.contract import Model
from hedgerow.report.cells import Table
from hedgerow.report.folder import Content, Folder
from hedgerow.report.tables.collection import all_tables
from hedgerow.report.view import View

if TYPE_CHECKING:
    from hedgerow.report.charts import Drawing

PAGE, RESULTS = "report.html", "results.json"
MAX_RESULTS_BYTES = 2**30


def _evading_file(view: View, detector: str) -> str:
    return f"table-{view.key('evading-flows', detector)}.csv"


def _existing(files: dict[str, Path]) -> dict[str, Path]:
    return {name: file.resolve() for name, file in files.items() if file.is_file()}


class Report:
    """`typed_results` has the content of results.json as typed objects."""

    def __init__(
        self,
        results: Results,
        models: dict[str, Model | Path],
        evading: Mapping[str, pl.DataFrame | Path],
    ) -> None:
        self.typed_results, self._models, self._evading = results, models, evading
        self._view = View(results)

    def __repr__(self) -> str:
        return f"<Report: {self.typed_results.headline}>"

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's stay apart."""
        page = self._page().replace("<head>", '<head><base href="about:srcdoc">', 1)
        return (
            f'<iframe sandbox title="Hedgerow audit" srcdoc="{html.escape(page)}" '
            'style="width: 100%; height: 720px; border: 0; background: white"></iframe>'
        )

    def _page(self) -> str:
        from hedgerow.report.page import render

        return render(self._view, self.tables)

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
        view, folder = View(results), path.parent
        models = {run.model: folder / run.model for run in results.runs if run.model}
        evading = {name: folder / _evading_file(view, name) for name in view.having("evasion")}
        return cls(results, dict(_existing(models)), _existing(evading))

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
        """Whether every rule in `require` held, and nothing regressed against the `baseline`.

        >>> hedgerow.load_report("audit").passed
        True
        """
        results = self.typed_results
        has_regressed = any(one.regressed for one in results.comparisons)
        return all(one.passed for one in results.requirements) and not has_regressed

    @property
    def recommended(self) -> str | None:
        """The detector to ship, or None if none is fit.

        >>> hedgerow.load_report("audit").recommended is None  # as booster is evaded
        True
        """
        return self.typed_results.recommended

    @cached_property
    def tables(self) -> dict[str, Table]:
        """By name. Each has `frame()`, `to_markdown()` and `to_latex()`.

        >>> hedgerow.load_report("audit").tables["verdict"].to_markdown().splitlines()[2][:26]
        '| Detector | Fit to ship |'
        """
        return all_tables(self._view)

    @cached_property
    def figures(self) -> "dict[str, Drawing]":
        """By name. Each shows itself in a notebook, and `image("pdf")` gives a file's bytes.

        >>> hedgerow.load_report("audit").figures["precision-recall-booster"].image("pdf")[:4]
        b'%PDF'
        """
        from hedgerow.report.figures import all_figures

        return all_figures(self._view)

    def evading_flows(self, detector: str) -> pl.DataFrame:
        """Every evasion that was found, with each column before and after.

        >>> hedgerow.load_report("audit").evading_flows("booster").columns[:4]
        ['seed', 'policy', 'class', 'change']
        """
        if (found := self._evading.get(detector)) is None:
            raise InputError(f"This audit has no table of flows that evade {listed([detector])}.")
        if isinstance(found, Path):
            return pl.read_csv(found, infer_schema_length=None, glob=False)
        return found

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write every table as Markdown and LaTeX, and every figure as SVG and PDF.

        >>> hedgerow.load_report("audit").export("paper")
        >>> Path("paper/tables/verdict.tex").is_file(), Path("paper/figures/roc.pdf").is_file()
        (True, True)
        """
        is_simulated = self._view.data.simulated
        files: dict[str, Content] = {}
        for key, table in self.tables.items():
            if is_simulated:
                table = replace(table, caption=f"{table.caption} Simulated data.")
            files |= {
                f"tables/{key}.md": table.to_markdown(),
                f"tables/{key}.tex": table.to_latex(),
            }
        for key, figure in track(list(self.figures.items()), "Drawing"):
            if is_simulated:
                figure = replace(figure, title=f"{figure.title} (simulated data)")
            files |= {f"figures/{key}.{kind}": figure.image(kind) for kind in ("svg", "pdf")}
        Folder(Path(folder)).write(files)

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
        view, path = self._view, Path(folder)
        tables: dict[str, pl.DataFrame | Path] = {
            **{f"table-{key}.csv": table.frame() for key, table in self.tables.items()},
            **{_evading_file(view, name): found for name, found in self._evading.items()},
            "table-summary.csv": self.to_frame(),
        }
        marks = {"simulated": True} if view.data.simulated else {}
        files: dict[str, Content] = {
            name: found if isinstance(found, Path) else as_csv(found.with_columns(**marks))
            for name, found in tables.items()
        }
        files |= self._models
        content = self.typed_results.model_dump(mode="json", by_alias=True)
        files[RESULTS] = json.dumps(content, indent=1, allow_nan=False)
        files[PAGE] = self._page()
        Folder(path).write(files, drops_other_tables=True)
        self._models = {
            name: (path / name).resolve() if isinstance(model, Path) else model
            for name, model in self._models.items()
        }
