"""Text that says who or where: addresses, host names and paths, even inside a longer cell."""

from collections.abc import Collection

import polars as pl

_EDGE = r"""[\s,;|=:@'"()\[\]{}<>]"""
_PATTERNS = (
    r"(^|\D)\d{1,3}(\.\d{1,3}){3}($|\D)",
    r"(?i:[0-9a-f]{1,4}(:[0-9a-f]{1,4}){5,7}|\b[0-9a-f]{3,4}(:[0-9a-f]{1,4})*::|(^|\W)::[0-9a-f])",
    r"(?i:\b([0-9a-f]{2}-){5}[0-9a-f]{2}\b|\b([0-9a-f]{4}\.){2}[0-9a-f]{4}\b)",  # hardware
    r"\w@\w|://",
    # Host names. nDPI's `TLS.Google` and a media type are not among them.
    rf"(^|{_EDGE})([a-z0-9_-]+\.)+[a-z]{{2,}}\.?($|/|{_EDGE})",
    r"(?i:\w\.(local|lan|home|internal|arpa|com|net|org)\b)",
    rf"(^|{_EDGE})(~|\.\.?)?/[\w.]|\w/[\w.+#-]+/\w|[\w:\\]\\[\w$]",  # paths and topics
    r"\w/[\w-]+\.[a-z][a-z0-9]{1,3}$",  # a file in a folder
)
_PRIVATE = "|".join(_PATTERNS)


def is_private(text: pl.Series) -> pl.Series:
    return text.str.contains(_PRIVATE)


def withheld(frame: pl.DataFrame, columns: Collection[str]) -> tuple[pl.DataFrame, list[str]]:
    """The frame with such cells of these columns missing, and the columns that had any."""
    found = {}
    for name in columns:
        distinct = frame[name].drop_nulls().unique()
        if len(private := distinct.filter(is_private(distinct))):
            found[name] = pl.when(~pl.col(name).is_in(private.implode())).then(pl.col(name))
    return frame.with_columns(**found) if found else frame, list(found)
