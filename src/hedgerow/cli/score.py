"""hedgerow score"""

from typing import Annotated

from typer import Option

from hedgerow.cli import options
from hedgerow.core.progress import log


@options.reads_flows
def score(
    model: options.ModelPath,
    flows: options.FlowPaths,
    reading: options.Reading,
    out: options.TableOut = None,
    explain: Annotated[bool, Option("--explain", help="Give the reasons for each alert.")] = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Score flows, or codes, with a model: one row out for each row in."""
    from hedgerow.api import load
    from hedgerow.flows.writing import write_frames

    detector, source = load(model), reading.read(flows)
    if scheduler:
        from hedgerow.model.cluster_scoring import score_on_cluster

        tables = score_on_cluster(detector, source, scheduler, explain=explain)
    else:
        tables = detector.score_batches(source, explain=explain)
    rows = write_frames(tables, out, "score", [model, *source.table.paths])
    if out:
        log.info(f"Wrote {rows:,} scores to {out}.")
