"""The report as one HTML file, which needs no network and runs no script."""

import re
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from hedgerow.auditing.advice import hardening_cost
from hedgerow.auditing.detector_results import name_of_test
from hedgerow.auditing.facts import deciding_policies
from hedgerow.auditing.fitness import LEAST_CAUGHT, false_alarm_limit
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.core.quantities import number, percent, rate
from hedgerow.report import figures
from hedgerow.report.cells import Number, Table, decimals, whole
from hedgerow.report.charts import style_of
from hedgerow.report.tables.stress import assumed_fixed
from hedgerow.report.view import View
from hedgerow.threat.actions import ASSUMPTIONS


def _with_flags(text: str) -> Markup:
    """So that an option does not break across lines."""
    return Markup(re.sub(r"--[a-z-]+", r"<code>\g<0></code>", str(escape(text))))


def render(view: View, tables: dict[str, Table]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": percent,
        "rate": rate,
        "with_flags": _with_flags,
        "number": number,
        "whole": whole,
        "decimals": decimals,
    }
    environment.tests["number_cell"] = lambda cell: isinstance(cell, Number)
    # Globals, and not the context, so that imported macros see them too.
    environment.globals |= {
        "view": view,
        "results": view.results,
        "tables": tables,
        "figures": figures,
        "details": {name: view.each(one.details) for name, one in STAGES.items()},
        "deciding": deciding_policies(view.policies),
        "false_alarm_limit": false_alarm_limit(view.results),
        "least_caught": LEAST_CAUGHT,
        "assumptions": ASSUMPTIONS,
        "assumed_fixed": assumed_fixed,
        "hardening_cost": hardening_cost,
        "name_of_test": name_of_test,
        "style_of": style_of,
    }
    return environment.get_template("report.html").render()
