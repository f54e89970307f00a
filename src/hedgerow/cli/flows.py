"""hedgerow flows"""

from typing import Annotated

from typer import Argument

from hedgerow.cli import options
from hedgerow.core.progress import log


@options.reads_flows
def flows(
    capture: Annotated[
        list[str], Argument(metavar="CAPTURE...", help="Captures, logs or flow exports.")
    ],
    reading: options.Reading,
    out: options.TableOut = None,
) -> None:
    """Turn packets, a log or a flow export into a table of the portable columns."""
    from hedgerow.flows.portable import portable_tables
    from hedgerow.flows.writing import write_frames

    source = reading.read(capture)
    rows = write_frames(portable_tables(source), out, "flows", source.table.paths)
    if out:
        log.info(f"Wrote {rows:,} flows to {out}.")
