"""hedgerow audit, export and demo"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from hedgerow.cli import operate, options
from hedgerow.cli.terminal import print_table, say
from hedgerow.core.defaults import ATTACK_RATE
from hedgerow.core.errors import InputError
from hedgerow.core.quantities import rate

if TYPE_CHECKING:
    from hedgerow.report.report import Report

REQUIREMENT_FAILED = 1
_DEMO_ROWS, _DEMO_FILE = 8_000, "simulated-flows.csv"
OutFolder = Annotated[Path, Option(metavar="DIR", help="Where the report, results and models go.")]


def _print_verdicts(report: "Report") -> None:
    headings = ["Detector", "Fit", "False\nalarms", "Caught", "Under\nevasion", "Proved", "F1"]
    rows = [list(map(str, row)) for row in report.tables["verdict"].rows]
    print_table(headings, rows, numeric_from=2)


def _print_gates(report: "Report") -> None:
    from hedgerow.auditing.comparison import MEASURES

    for one in report.typed_results.requirements:
        worst = "not assessed" if one.worst is None else f"{one.worst:.4g}"
        say(f"{'passed' if one.passed else 'FAILED'}: {one.rule} ({one.detector}: {worst})")
    for pair in report.typed_results.comparisons:
        say(
            f"{'REGRESSED' if pair.regressed else 'no regression'}: {MEASURES[pair.measure]} "
            f"({pair.detector}: {rate(pair.value)}, baseline: {rate(pair.baseline)}, "
            f"p = {pair.p_value:.2g})"
        )


def _summarise(report: "Report", out: Path) -> None:
    from hedgerow.auditing.facts import deciding_policies
    from hedgerow.report.report import PAGE
    from hedgerow.report.tables.stress import assumed_fixed

    results = report.typed_results
    if results.data.simulated:
        say("Simulated data: these figures say nothing about a real network.")
    if results.settings.quick:
        say("Quick audit: smaller budgets than the full protocol.")
    _print_verdicts(report)
    if any(one.still_caught_proved for one in results.verdicts):
        for policy in deciding_policies(results.policies):
            say(f"Proofs under {policy.name} assume fixed: {assumed_fixed(policy)}.")
    _print_gates(report)
    say()
    say(results.headline)
    if decision := results.decision:
        if decision.daily_cost:
            say(decision.daily_cost)
        say(f"Next step: {decision.next_step}")
    say(f"Report: {out / PAGE}")


def _model(spec: str) -> str | Path:
    if Path(spec).is_file():
        return Path(spec)
    if ":" not in spec:
        raise InputError(f"The model file {spec} does not exist.")
    return spec


@options.reads_flows
def audit(
    flows: options.FlowPaths,
    reading: options.Reading,
    out: OutFolder,
    detector: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A built-in detector. Repeatable. Default: the main ones."),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="PATH|module:name", help="A detector of your own. Repeatable."),
    ] = None,
    policy: options.Policies = None,
    test: Annotated[list[str] | None, Option(metavar="FLOWS", help="Separate test flows.")] = None,
    split_by: Annotated[
        str | None, Option(metavar="COLUMN", help="Test on whole groups, such as devices.")
    ] = None,
    split_time: Annotated[
        str | None, Option(metavar="COLUMN", help="Test on the latest 30% of the rows.")
    ] = None,
    seed: Annotated[
        list[int] | None, Option(metavar="N", help="Repeatable. Default: 42, 2027 and 314159.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="One seed, with smaller budgets.")] = False,
    require: Annotated[
        list[str] | None,
        Option(metavar="RULE", help="Exit with 1 unless it holds: 'booster:asr@padding,1<=0.1'."),
    ] = None,
    baseline: Annotated[
        str | None,
        Option(metavar="MODEL", help="Exit with 1 if a detector is significantly worse than this."),
    ] = None,
    attack_rate: Annotated[
        float, Option(metavar="X", help="The share of real flows that are attacks.")
    ] = ATTACK_RATE,
    flows_per_day: Annotated[
        float | None,
        Option(metavar="N", help="For daily alerts. Default: from the table's times, or 100,000."),
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="X", help="The threshold of a model that is already fitted.")
    ] = None,
    max_fpr: options.MaxFpr = None,
    local_net: options.LocalNets = None,
    tune: options.Tune = 0,
    scheduler: options.Scheduler = None,
    device: options.Device = "auto",
    changes: options.Changes = None,
) -> None:
    """Train detectors, stress-test them, and write a report. An interrupted run resumes."""
    from hedgerow import api

    detectors = [*(detector or ()), *map(_model, model or ())]
    report = api.audit(
        reading.read(flows),
        detectors=detectors,
        policies=policy or (),
        test=test,
        split_by=split_by,
        split_time=split_time,
        seeds=seed or (),
        quick=quick,
        require=require or (),
        baseline=baseline,
        attack_rate=attack_rate,
        flows_per_day=flows_per_day,
        threshold=threshold,
        max_fpr=max_fpr,
        local_net=local_net or (),
        tune=tune,
        scheduler=scheduler,
        device=device,
        settings=options.parse_changes(changes),
        out=out,
    )
    _summarise(report, out)
    if not report.passed:
        raise Exit(REQUIREMENT_FAILED)


def export(
    folder: Annotated[Path, Argument(metavar="AUDIT", help="The folder that an audit wrote.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where they go. Default: that folder.")
    ] = None,
) -> None:
    """Write an audit's tables as Markdown and LaTeX, and its figures as SVG and PDF."""
    from hedgerow import api

    out = out or (folder if folder.is_dir() else folder.parent)
    api.load_report(folder).export(out)
    say(f"Tables: {out / 'tables'}")
    say(f"Figures: {out / 'figures'}")


def demo(
    out: OutFolder = Path("hedgerow-demo"),
    gateway: Annotated[
        bool, Option("--gateway", help="Watch the farm instead, and serve its web page.")
    ] = False,
    port: options.Port = options.PAGE_PORT,
) -> None:
    """Audit a simulated farm. Needs no input, and leaves its flows beside the report."""
    if gateway:
        operate.demo_gateway(out, port)
        return
    from hedgerow import api
    from hedgerow.flows.simulate import simulate_farm
    from hedgerow.report.folder import Folder

    Folder(out).write({_DEMO_FILE: simulate_farm(_DEMO_ROWS).write_csv()})
    _summarise(api.audit(out / _DEMO_FILE, quick=True, out=out), out)
