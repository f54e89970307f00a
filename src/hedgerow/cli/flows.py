"""hedgerow flows"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hedgerow.cli import options
from hedgerow.core.progress import log


@options.reads_flows
def flows(
    capture: Annotated[
        list[str], Argument(metavar="CAPTURE...", help="Captures, logs or flow exports.")
    ],
    reading: options.Reading,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="CSV, TSV, JSON lines or Parquet. Default: CSV on stdout."),
    ] = None,
) -> None:
    """Turn packets, a log or a flow export into a table of the portable columns."""
    from hedgerow.flows.portable import portable_tables
    from hedgerow.flows.writing import write_frames

    source = reading.read(capture)
    rows = write_frames(portable_tables(source), out, "flows", source.table.paths)
    if out:
        log.info(f"Wrote {rows:,} flows to {out}.")
