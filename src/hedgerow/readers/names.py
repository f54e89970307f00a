"""Column names and categories, compared whatever their case, punctuation or abbreviations."""

import re
from collections.abc import Iterable
from functools import lru_cache

import polars as pl

from hedgerow.core.errors import InputError

MAX_COLUMNS = 2_000
UNNAMED = "unnamed"

# Exporters abbreviate differently from one release to the next.
_SHORT_FORMS = {
    "backward": "bwd",
    "byte": "bytes",
    "byts": "bytes",
    "cnt": "count",
    "destination": "dst",
    "forward": "fwd",
    "length": "len",
    "packet": "pkts",
    "packets": "pkts",
    "pkt": "pkts",
    "segment": "seg",
    "source": "src",
    "total": "tot",
    "totlen": "tot_len",
    "variance": "var",
}


@lru_cache(maxsize=8192)
def column_key(name: str) -> str:
    """`Total Length of Fwd Packets` and `TotLen_Fwd_Pkts` both give `tot_len_fwd_pkts`."""
    words = re.findall(r"[^\W_]+", name.casefold())
    return "_".join(_SHORT_FORMS.get(word, word) for word in words if word != "of") or name


def spaced_key(name: str) -> str:
    """The key with camel case split too, for guessing what an unknown column holds."""
    return column_key(re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name))


def by_key(names: Iterable[str]) -> dict[str, str]:
    return {column_key(name): name for name in names}


def is_pattern(name: str) -> bool:
    """Whether Polars would read this column name as a pattern over other columns."""
    return name == "*" or name.startswith("^")


def clean_header(cells: Iterable[object], origin: str) -> list[str]:
    """Trimmed names whose keys are all different. A repeated name gets `.1`, `.2` and so on."""
    given = [str(cell or "").strip().lstrip("\ufeff") or UNNAMED for cell in cells]
    if len(given) > MAX_COLUMNS:
        raise InputError(f"{origin} has {len(given):,} columns; the limit is {MAX_COLUMNS:,}.")
    names: dict[str, str] = {}
    for name in given:
        stem = f"_{name}" if is_pattern(name) else name
        unique, copies = stem, 0
        while column_key(unique) in names:
            copies += 1
            unique = f"{stem}.{copies}"
        names[column_key(unique)] = unique
    return list(names.values())


def folded(text: pl.Expr) -> pl.Expr:
    """Categories as they are compared: whatever their case, Unicode form, or closing . or .0."""
    return text.str.normalize("NFKC").str.to_lowercase().str.replace(r"(^\d+)\.0+$|\.$", "$1")
