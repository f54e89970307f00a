"""hedgerow encode, hedgerow trace, and hedgerow count"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hedgerow.cli import options
from hedgerow.core.progress import log

Out = Annotated[
    Path | None,
    Option(metavar="FILE", help="CSV, TSV, JSON lines or Parquet. Default: CSV on stdout."),
]


@options.reads_flows
def encode(
    model: options.ModelPath,
    flows: options.FlowPaths,
    reading: options.Reading,
    out: Out = None,
    record_map: Annotated[
        Path | None,
        Option(
            "--map",
            metavar="FILE",
            help="The record map to add to. It stays on the farm. Default: MODEL.map.",
        ),
    ] = None,
    epsilon: Annotated[
        float | None,
        Option(
            metavar="X", help="The highest epsilon to send at. Default: refuse a model above 8."
        ),
    ] = None,
    max_symbols: Annotated[
        int | None,
        Option(
            metavar="N", help="The largest codebook to accept. Default: one symbol for each class."
        ),
    ] = None,
    unprotected: Annotated[
        bool, Option("--unprotected", help="Allow a code from which the flows can be rebuilt.")
    ] = False,
) -> None:
    """Turn flows into codes to share in their place: one row out for each row in."""
    from hedgerow.api import load
    from hedgerow.flows.writing import write_frames
    from hedgerow.sharing.encoding import Consent

    detector, source = load(model), reading.read(flows)
    # Beside the model and not the codes, so that it is not sent along with them.
    record_map = record_map or model.with_name(f"{model.name}.map")
    consent = Consent(epsilon, max_symbols, unprotected)
    codes = detector.encode_batches(source, record_map=record_map, consent=consent)
    inputs = [model, record_map, *source.table.paths]
    rows = write_frames(codes, out, "encode", inputs, repeatable=False)
    log.info(f"Wrote {rows:,} codes. Keep {record_map} on the farm: it maps them back to flows.")


def trace(
    record_map: Annotated[Path, Argument(metavar="MAP", help="The map that `encode` wrote.")],
    scores: Annotated[list[str], Argument(metavar="SCORES...", help="What `score` made of codes.")],
    out: Out = None,
) -> None:
    """Map the alerts on shared codes back to the farm's own flows."""
    from hedgerow.api import read_flows
    from hedgerow.flows.writing import write_frames
    from hedgerow.sharing.tracing import trace_alerts

    source = read_flows(scores)
    inputs = [record_map, *source.table.paths]
    rows = write_frames(trace_alerts(source, record_map), out, "trace", inputs)
    if out:
        log.info(f"Wrote {rows:,} alerts to {out}.")


def count(
    model: options.ModelPath,
    codes: Annotated[list[str], Argument(metavar="CODES...", help="What the farms encoded.")],
    before: Annotated[
        list[str] | None,
        Option(metavar="CODES", help="An earlier period's codes, to find what rose. Repeatable."),
    ] = None,
    out: Out = None,
) -> None:
    """Estimate how many flows of each class lie behind many farms' codes."""
    from hedgerow.api import load, read_flows
    from hedgerow.core.quantities import percent
    from hedgerow.flows.writing import write_frames

    now, earlier = read_flows(codes), read_flows(before) if before else None
    table = load(model).count(now, before=earlier)
    inputs = [model, *now.table.paths, *(earlier.table.paths if earlier is not None else ())]
    write_frames([table], out, "count", inputs)
    for one in table.filter("risen").iter_rows(named=True) if before else ():
        log.info(
            f"{one['class']} has risen from about {percent(max(one['share_before'], 0))} of flows "
            f"to {percent(min(one['share'], 1))}."
        )
