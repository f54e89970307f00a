import gzip
import json

import polars as pl
import pytest

from hedgerow import InputError
from hedgerow.flows.writing import as_csv, write_frames

PARTS = [pl.DataFrame({"a": [1.5, -2.0], "b": ["x", "y"]}), pl.DataFrame({"a": [3.0], "b": ["z"]})]
READERS = {
    "out.csv": pl.read_csv,
    "out.CSV.gz": lambda path: pl.read_csv(gzip.decompress(path.read_bytes())),
    "out.tsv": lambda path: pl.read_csv(path, separator="\t"),
    "out.jsonl": pl.read_ndjson,
    "out.json": lambda path: pl.DataFrame(json.loads(path.read_text())),
    "out.parquet": pl.read_parquet,
}


@pytest.mark.parametrize("name", READERS)
def test_each_format_holds_every_batch(tmp_path, name):
    write_frames(PARTS[:1], tmp_path / name, "score")
    assert write_frames(iter(PARTS), tmp_path / name, "score") == 3
    assert READERS[name](tmp_path / name).equals(pl.concat(PARTS))
    assert {path.name for path in tmp_path.iterdir()} == {name, ".hedgerow"}


def test_formulas_and_control_codes_are_defused():
    frame = pl.DataFrame({"=name": ["=1+1", "@SUM(A1)", "-2+3", "-", "-2.5", "\x1b[2J"]})
    expected = ["'=name", "'=1+1", "'@SUM(A1)", "'-2+3", "-", "-2.5", "\ufffd[2J"]
    assert as_csv(frame).splitlines() == expected


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_write_leaves_the_earlier_file_whole(tmp_path, failure):
    def frames():
        yield PARTS[0]
        raise failure

    write_frames(PARTS[1:], out := tmp_path / "out.csv", "score")
    with pytest.raises(type(failure)):
        write_frames(frames(), out, "score")
    assert [path.read_text() for path in tmp_path.iterdir() if path.is_file()] == ["a,b\n3.0,z\n"]


def test_an_unknown_extension_is_refused(tmp_path):
    with pytest.raises(InputError, match="Cannot tell a format"):
        write_frames(PARTS, tmp_path / "out.docx", "score")


@pytest.mark.parametrize("name", READERS)
def test_someone_elses_file_is_not_replaced(tmp_path, name):
    (out := tmp_path / name).write_text("field,crop\nnorth,barley\n")
    with pytest.raises(InputError, match="is not a table that `hedgerow score` wrote"):
        write_frames(PARTS, out, "score")
    assert "barley" in out.read_text()
