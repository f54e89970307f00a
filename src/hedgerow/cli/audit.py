"""hedgerow audit, and hedgerow demo"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from hedgerow.cli import operate, options
from hedgerow.cli.terminal import print_table, say
from hedgerow.core.errors import InputError
from hedgerow.core.quantities import percent

if TYPE_CHECKING:
    from hedgerow.report.report import Report

REQUIREMENT_FAILED = 1
_DEMO_ROWS, _DEMO_FILE = 8_000, "simulated-flows.csv"
OutFolder = Annotated[Path, Option(metavar="DIR", help="Where the report, results and models go.")]


def _share(value: float | None) -> str:
    return "-" if value is None else percent(value)


def _summarise(report: "Report", out: Path) -> None:
    from hedgerow.auditing.facts import deciding_policies
    from hedgerow.report.tables.stress import assumed_fixed

    results = report.typed_results
    if results.data.simulated:
        say("Simulated data: these figures say nothing about a real network.")
    if results.settings.quick:
        say("Quick audit: smaller budgets than the full protocol.")
    rows = [
        [
            one.detector,
            *("-" if value is None else f"{value:.3f}" for value in (one.f1, one.mcc)),
            "-" if one.false_alarms_per_10000 is None else f"{one.false_alarms_per_10000:,.0f}",
            *map(_share, (one.missed, one.evaded, one.still_caught, one.still_caught_proved)),
        ]
        for one in results.verdicts
    ]
    if baseline := results.baseline:
        rows.append(
            ['always "attack"', f"{baseline['f1']:.3f}", "0.000", "10,000", "0%", "-", "-", "-"]
        )
    headings = [
        "Detector",
        "F1",
        "MCC",
        "False alarms\nper 10,000",
        "Missed",
        "Evaded",
        "Still\ncaught",
        "Proved",
    ]
    print_table(headings, rows, numeric_from=1)
    say(results.headline)
    if any(one.still_caught_proved is not None for one in results.verdicts):
        for policy in deciding_policies(results.policies):
            say(f"Proofs under {policy.name} assume fixed: {assumed_fixed(policy)}.")
    for one in results.requirements:
        worst = "not assessed" if one.worst is None else f"{one.worst:.4g}"
        say(f"{'passed' if one.passed else 'FAILED'}: {one.rule} ({one.detector}: {worst})")
    say(f"Report: {out / 'report.html'}")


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
        Option(metavar="PATH|module:function", help="A detector of your own. Repeatable."),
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
    threshold: Annotated[
        float | None, Option(metavar="X", help="The threshold of a model that is already fitted.")
    ] = None,
    max_fpr: options.MaxFpr = None,
    local_net: options.LocalNets = None,
    scheduler: options.Scheduler = None,
    device: options.Device = "auto",
    changes: options.Changes = None,
) -> None:
    """Train detectors, stress-test them, and write a report. An interrupted run resumes."""
    from hedgerow import api

    for spec in model or ():
        if ":" not in spec and not Path(spec).is_file():
            raise InputError(f"The model file {spec} does not exist.")
    report = api.audit(
        reading.read(flows),
        detectors=[
            *(detector or ()),
            *(spec if ":" in spec else Path(spec) for spec in model or ()),
        ],
        policies=policy or (),
        test=test,
        split_by=split_by,
        split_time=split_time,
        seeds=seed or (),
        quick=quick,
        require=require or (),
        threshold=threshold,
        max_fpr=max_fpr,
        local_net=local_net or (),
        scheduler=scheduler,
        device=device,
        settings=options.parse_changes(changes),
        out=out,
    )
    _summarise(report, out)
    if not report.passed:
        raise Exit(REQUIREMENT_FAILED)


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
