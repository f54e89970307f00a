"""The command line: parse, call, print. Commands import what they need when they run."""

import os
import signal
import sys
from typing import Annotated

import typer

from hedgerow.cli import audit, encode, flows, inspect, operate, score, train, watch
from hedgerow.core.errors import InputError
from hedgerow.core.options import naming_flags
from hedgerow.core.progress import printable, show_progress
from hedgerow.version import __version__

BAD_INPUT, FAILED, INTERRUPTED, PIPE_CLOSED = 2, 3, 130, 141

app = typer.Typer(
    name="hedgerow",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(audit.demo, inspect.inspect, audit.audit, train.train, score.score, flows.flows),
    *(audit.export, encode.encode, encode.trace, encode.count),
    *(watch.watch, operate.serve, operate.devices, operate.incidents, operate.allow),
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hedgerow {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Intrusion detection for farm IoT networks, with evidence of how it fails.

    Start with `hedgerow demo`, then `hedgerow audit FLOWS --out DIR`.
    """
    context.with_resource(show_progress())
    context.with_resource(naming_flags())


def _fail(message: object, code: int) -> None:
    print(f"hedgerow: {printable(message)}", file=sys.stderr)
    sys.exit(code)


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Ending by an exception lets a half-written file be removed.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        app()
    except SystemExit as end:
        # Typer answers a closed pipe with 1, which here means that a requirement failed.
        sys.exit(PIPE_CLOSED if isinstance(end.__context__, BrokenPipeError) else end.code)
    except InputError as error:
        _fail(error, BAD_INPUT)
    except KeyboardInterrupt:
        _fail("Interrupted.", INTERRUPTED)
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        unusable = (PermissionError, NotADirectoryError, FileExistsError, FileNotFoundError)
        _fail(
            f"{error.strerror or error}{place}.",
            BAD_INPUT if isinstance(error, unusable) else FAILED,
        )
    except Exception as error:
        if os.environ.get("HEDGEROW_DEBUG"):
            import traceback

            traceback.print_exc()
        _fail(
            f"Failed with {type(error).__name__}: {error} (HEDGEROW_DEBUG=1 shows where).", FAILED
        )
