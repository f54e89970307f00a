"""The report as one HTML file, which needs no network and runs no script."""

import re
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from hedgerow.auditing.advice import hardening_cost
from hedgerow.auditing.facts import deciding_policies
from hedgerow.auditing.figures import where
from hedgerow.auditing.fitness import LEAST_CAUGHT, false_alarm_limit
from hedgerow.auditing.stages.registry import STAGES
from hedgerow.core.quantities import number, percent, rate
from hedgerow.report import figures
from hedgerow.report.cells import Number, Table, View, decimals, whole
from hedgerow.report.charts import key_of
from hedgerow.report.tables.stress import assumed_fixed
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
    environment.tests["figure"] = lambda cell: isinstance(cell, Number)
    environment.globals |= {"view": view, "results": view.results, "tables": tables}
    environment.globals |= {"figures": figures, "key_of": key_of}
    deciding = deciding_policies(view.policies)
    environment.globals |= {"deciding": deciding, "assumed_fixed": assumed_fixed}
    environment.globals |= {"assumptions": ASSUMPTIONS, "hardening_cost": hardening_cost}
    environment.globals |= {"where": where, "least_caught": LEAST_CAUGHT}
    environment.globals["false_alarm_limit"] = false_alarm_limit(view.results)
    environment.globals["details"] = {name: view.each(one.details) for name, one in STAGES.items()}
    return environment.get_template("report.html").render()
