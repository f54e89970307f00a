"""hedgerow encode, and hedgerow trace"""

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
        float | None, Option(metavar="X", help="Use this epsilon if it is below the model's.")
    ] = None,
    unprotected: Annotated[
        bool, Option("--unprotected", help="Allow a code from which the flows can be rebuilt.")
    ] = False,
) -> None:
    """Turn flows into codes to share in their place: one row out for each row in."""
    from hedgerow.api import load
    from hedgerow.flows.writing import write_frames

    detector, source = load(model), reading.read(flows)
    # Beside the model and not the codes, so that it is not sent along with them.
    record_map = record_map or model.with_name(f"{model.name}.map")
    codes = detector.encode_batches(
        source, record_map=record_map, epsilon=epsilon, unprotected=unprotected
    )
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
    write_frames(trace_alerts(source, record_map), out, "trace", [record_map, *source.table.paths])
