"""hedgerow train"""

from pathlib import Path
from typing import Annotated

from typer import Option

from hedgerow.cli import operate, options
from hedgerow.core.defaults import SEED
from hedgerow.core.errors import InputError
from hedgerow.core.progress import log


@options.reads_flows
def train(
    flows: options.FlowPaths,
    reading: options.Reading,
    out: Annotated[
        Path | None,
        Option(metavar="MODEL", help="The model file to write. Optional with --update."),
    ] = None,
    update: Annotated[
        Path | None,
        Option(metavar="MODEL", help="Add to this novelty model what raised no incident."),
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="For --update: `watch`'s incidents and decisions.")
    ] = None,
    detector: Annotated[
        str | None, Option(metavar="NAME", help="Default: layered, or novelty without labels.")
    ] = None,
    policy: options.Policies = None,
    seed: Annotated[int, Option(metavar="N")] = SEED,
    max_fpr: options.MaxFpr = None,
    local_net: options.LocalNets = None,
    quick: Annotated[bool, Option("--quick", help="Smaller training budgets.")] = False,
    tune: options.Tune = 0,
    device: options.Device = "auto",
    changes: options.Changes = None,
) -> None:
    """Fit a detector on all of the flows, and save it."""
    from hedgerow import api
    from hedgerow.core.outputs import Output
    from hedgerow.model.archive import MODEL_FILE

    if out:
        Output(out, MODEL_FILE).require_own()  # before the work, and not after it
    if update:
        has_settings = any((policy, max_fpr is not None, local_net, changes, tune))
        if has_settings or detector not in (None, "novelty"):
            raise InputError("--update keeps the model's own detector and settings.")
        operate.update_model(update, reading.read(flows), state, out)
        return
    if state:
        raise InputError("--state needs --update.")
    if not out:
        raise InputError("Name the model's file with --out.")
    model = api.train(
        reading.read(flows),
        detector=detector,
        policies=policy or (),
        seed=seed,
        max_fpr=max_fpr,
        local_net=local_net or (),
        quick=quick,
        tune=tune,
        journal=out.with_name(f"{out.name}.tuning"),
        device=device,
        settings=options.parse_changes(changes),
    )
    model.save(out)
    log.info(f"Wrote {out} ({model.detector}).")
