"""Progress and messages. Silent until the command line, or a caller, turns them on."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")

log = logging.getLogger("hedgerow")
_displays: list["Progress"] = []


def printable(text: object) -> str:
    """Users' text with its control characters spelt out, for terminals and log lines."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _displays[-1].console.out(printable(record.getMessage()), highlight=False)


@contextmanager
def show_progress() -> Iterator[None]:
    """Within this block, draw bars with time remaining, and print messages, on stderr.

    >>> with hedgerow.show_progress():
    ...     model = hedgerow.train("flows.csv", detector="booster", quick=True)
    """
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
        speed_estimate_period=3600,
    )
    handler, level = _ToConsole(), log.level
    _displays.append(display)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)
        _displays.pop()


@contextmanager
def bar(title: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """A progress bar. Yields the function that advances it."""
    if not _displays or _displays[-1].disable:
        yield lambda _done: None
        return
    display = _displays[-1]
    task = display.add_task(printable(title), total=total)
    display.start()
    try:
        yield lambda done: display.advance(task, done)
    finally:
        display.remove_task(task)
        if not display.tasks:
            display.stop()


def track(items: Sequence[Item], title: str) -> Iterator[Item]:
    """The items one by one, under a progress bar."""
    with bar(title, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
