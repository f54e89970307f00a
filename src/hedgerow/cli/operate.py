"""hedgerow serve, devices, incidents and allow; and the gateway's part of demo and train"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hedgerow.cli import options
from hedgerow.cli.terminal import print_table, say
from hedgerow.core.errors import InputError
from hedgerow.core.progress import log

if TYPE_CHECKING:
    from hedgerow.flows.dataset import Flows

Json = Annotated[bool, Option("--json", help="One JSON object to a line.")]
_LISTED_INCIDENTS, _LISTED_SERVICES = 50, 6


def serve(
    state: options.StatePath,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs a password.")
    ] = "127.0.0.1",
    port: options.Port = options.PAGE_PORT,
    password_file: Annotated[
        Path | None, Option(metavar="FILE", help="Its first line. Default: HEDGEROW_PASSWORD.")
    ] = None,
    host_name: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name for the page. Repeatable.")
    ] = None,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="Serve HTTPS with this PEM certificate and key.")
    ] = None,
) -> None:
    """Serve the operator's web page, beside a running `watch`."""
    from hedgerow.gateway.web import server

    wishes = server.ServeOptions(host, port, password_file, host_name or (), tls_cert)
    with server.listen(wishes) as listener:
        server.serve(state, wishes, listener)


def demo_gateway(out: Path, port: int) -> None:
    from hedgerow.gateway.demo import running_farm
    from hedgerow.gateway.web import server

    wishes = server.ServeOptions("127.0.0.1", port)
    out.mkdir(parents=True, exist_ok=True)
    with (
        server.listen(wishes) as listener,
        TemporaryDirectory(prefix="gateway-", dir=out) as folder,
        running_farm(Path(folder)) as state,
    ):
        server.serve(state, wishes, listener)


def update_model(path: Path, flows: "Flows", state: Path | None, out: Path | None) -> None:
    from hedgerow.gateway.setup import load_novelty
    from hedgerow.gateway.updating import update

    done = update(load_novelty(path), flows, state)
    if done.left_out:
        say("Left out, around incidents that are not marked harmless:")
    for line in done.left_out:
        say(f"  {line}")
    say(f"{'Added' if out else 'Would add'}:" if done.added else "No new device, service or peer.")
    for line in done.added:
        say(f"  {line}")
    if out:
        done.model.save(out)
    log.info(f"Wrote {out}." if out else "Nothing was written; --out MODEL would save it.")


def devices(
    model: options.ModelPath,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Use the names that were given on the page.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what each device is, and normally does."""
    from hedgerow.gateway.setup import describe_devices, load_novelty
    from hedgerow.gateway.state import StateFile
    from hedgerow.gateway.words.directory import DeviceNames

    summaries = describe_devices(load_novelty(model))
    with StateFile(state, "read") as kept:
        directory = DeviceNames(kept, summaries)
    rows = []
    for one in summaries:
        if as_json:
            print(json.dumps(one | {"name": directory.name(one["id"])}, separators=(",", ":")))
            continue
        habits = [f"CHECK: {flag['text']}" for flag in one["flags"]] + [
            f"{'serves' if used['serves'] else 'uses'} {used['service']} "
            f"with {directory.several(used['peers']) or 'changing peers'}"
            for used in one["services"][:_LISTED_SERVICES]
        ]
        if rest := one["services"][_LISTED_SERVICES:]:
            habits.append(f"and {len(rest):,} more")
        first, *later = habits or ["only answers other devices"]
        name = directory.given_name(one["id"]) or one["host_name"] or ""
        rows += [[name, one["address"], one["mac"] or "", first]]
        rows += [["", "", "", habit] for habit in later]
    if rows:
        print_table(["Name", "Address", "Hardware address", "Normally"], rows)


def incidents(
    state: options.StatePath,
    waiting: Annotated[bool, Option("--waiting", help="Only those that need a look.")] = False,
    limit: Annotated[
        int, Option(metavar="N", min=1, max=10**6, help="The table's length. --json gives all.")
    ] = _LISTED_INCIDENTS,
    as_json: Json = False,
) -> None:
    """List open and past incidents. It can run beside `watch`."""
    from hedgerow.gateway.state import StateFile
    from hedgerow.gateway.store.history import Selection
    from hedgerow.gateway.words import terms
    from hedgerow.gateway.words.directory import DeviceNames
    from hedgerow.gateway.words.stories import tell

    which = Selection(waiting=waiting)
    with StateFile(state, "read") as kept:
        if as_json:
            for record in kept.history.records(which):
                print(record)
            return
        directory, count = DeviceNames(kept), kept.history.count(which)
        rows = [
            [
                one.id[:8],
                f"{terms.local(one.start):%Y-%m-%d %H:%M}",
                one.severity,
                one.kind,
                ", ".join(filter(None, ["open" if one.is_open else "closed", one.verdict])),
                tell(one, directory).happened,
            ]
            for one in kept.history.entries(which, limit, worst=waiting)
        ]
    if rows:
        print_table(["Incident", "Began", "Severity", "Kind", "State", "What happened"], rows)
    if not count:
        say("Nothing needs a look." if waiting else "There are no incidents.")
    elif count > len(rows):
        say(f"And {count - len(rows):,} more; see --limit.")


def allow(
    state: options.StatePath,
    incident: Annotated[str, Argument(metavar="INCIDENT", help="Its id, or the start of that.")],
    days: Annotated[
        int | None, Option(metavar="N", min=1, max=36_500, help="Let the rule expire.")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Remove the verdict and its rule.")] = False,
) -> None:
    """Mark an incident harmless, so that the like is not reported again."""
    from hedgerow.gateway.rules import narrowest_rule
    from hedgerow.gateway.state import StateFile

    if undo and days:
        raise InputError("--undo takes no --days.")
    with StateFile(state, "decide") as kept, kept.db.transaction():
        entry = kept.history.find(incident)
        rule = None if undo else narrowest_rule(entry, days)
        kept.decisions.mark(entry.id, None if undo else "harmless", rule)
    if undo:
        say(f"Incident {entry.id[:8]} is undecided, and allows nothing.")
    elif rule:
        say(f"Incident {entry.id[:8]} is harmless. Until --undo, this rule applies:")
        for line in ["", *rule.toml().splitlines()]:
            say(line)
    else:
        say(f"Incident {entry.id[:8]} is harmless. It is not one device's, so it makes no rule.")
