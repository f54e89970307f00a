"""Results on stdout. Users' text is never read as markup or control codes."""

import sys
from collections.abc import Sequence

from hedgerow.core.progress import printable


def say(text: str = "") -> None:
    print(printable(text))


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], numeric_from: int | None = None
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        is_numeric = numeric_from is not None and index >= numeric_from
        table.add_column(heading, justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    width = None if sys.stdout.isatty() else 160
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
