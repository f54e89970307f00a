"""Tables out, in the format that the file's extension names."""

import gzip
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

import polars as pl

from hedgerow.core.errors import InputError
from hedgerow.core.files import naming_failures
from hedgerow.core.outputs import Output, OutputKind

FORMATS = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_HARMLESS = r"^(-|[-+]?[\d.,]+([eE][-+]?\d+)?)$"


def _inert(text: pl.Expr) -> pl.Expr:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    live = text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)
    return pl.when(live).then("'" + text).otherwise(text)


def _without_control_codes(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd")


def as_csv(frame: pl.DataFrame, *, separator: str = ",", header: bool = True) -> str:
    """CSV that is safe to open in a spreadsheet or to print on a terminal."""
    safe = _without_control_codes(_inert(pl.col("name")))
    names = pl.DataFrame({"name": frame.columns}).select(safe).to_series()
    frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    frame = frame.with_columns(
        _without_control_codes(_inert(pl.col(name))).alias(name)
        for name, dtype in frame.schema.items()
        if dtype == pl.String
    )
    frame.columns = names.to_list()
    return frame.write_csv(separator=separator, include_header=header)


def _write_text(frames: Iterable[pl.DataFrame], stream: IO[bytes], suffix: str) -> int:
    rows = 0
    for index, frame in enumerate(frames):
        if suffix in (".csv", ".tsv"):
            text = as_csv(frame, separator="," if suffix == ".csv" else "\t", header=index == 0)
        elif suffix == ".json":
            opening = "[" if index == 0 else "," if rows and frame.height else ""
            text = opening + frame.write_json()[1:-1]
        else:
            text = frame.write_ndjson()
        stream.write(text.encode())
        stream.flush()
        rows += frame.height
    if suffix == ".json":
        stream.write(b"]\n")
    return rows


def _write_parquet(frames: Iterable[pl.DataFrame], stream: IO[bytes], folder: Path) -> int:
    """Through parts on disk, as Polars cannot append to a Parquet file."""
    rows, parts = 0, []
    with tempfile.TemporaryDirectory(prefix=".hedgerow-", dir=folder) as scratch:
        for index, frame in enumerate(frames):
            frame.write_ipc(part := Path(scratch, f"{index}.arrow"), compression="lz4")
            parts.append(pl.scan_ipc(part, glob=False))
            rows += frame.height
        pl.concat(parts, how="vertical_relaxed").sink_parquet(stream)
    return rows


def write_frames(
    frames: Iterable[pl.DataFrame],
    out: Path | None,
    command: str,
    inputs: Iterable[Path] = (),
    *,
    repeatable: bool = True,
) -> int:
    """Stream one or more frames to `out`, or as CSV to stdout. Returns the number of rows.

    Only an earlier table of the same `command` is replaced, and never one of its `inputs`.
    Frames that are not `repeatable` are not even made, if the file would then be refused.
    """
    if out is None or str(out) == "-":
        with naming_failures("standard output"):
            return _write_text(frames, sys.stdout.buffer, ".csv")
    packed = out.suffix.lower() == ".gz"
    suffix = (out.with_suffix("") if packed else out).suffix.lower() or ".csv"
    if suffix not in FORMATS or (packed and suffix == ".parquet"):
        raise InputError(f"Cannot tell a format from {out.name}; end it in {', '.join(FORMATS)}.")
    output = Output(out, OutputKind(f"a table that `hedgerow {command}` wrote"))
    output.require_apart_from(inputs)
    if not repeatable:
        output.require_own()
    with ExitStack() as stack:
        stream = stack.enter_context(output.writing())
        if suffix == ".parquet":
            return _write_parquet(frames, stream, out.parent)
        if packed:
            packer = gzip.GzipFile("", "wb", compresslevel=3, fileobj=stream, mtime=0)
            stream = cast(IO[bytes], stack.enter_context(packer))
        return _write_text(frames, stream, suffix)
