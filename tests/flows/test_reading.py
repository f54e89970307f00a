"""Files as people save them give the clean file's rows, or an error that names the cause."""

import gzip
import io

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import hedgerow
from hedgerow import InputError
from hedgerow.flows.census import take_census
from hedgerow.flows.times import as_seconds
from hedgerow.readers import streams
from hedgerow.readers.delimited import read_delimited

LINES = ["duration,bytes,proto,label", "0.5,1200,tcp,benign", "12.25,80,udp,scan", ",7,tcp,benign"]
CLEAN = "\n".join(LINES) + "\n"
EXPECTED = pl.DataFrame(
    {"duration": [0.5, 12.25, None], "bytes": [1200.0, 80.0, 7.0], "proto": ["tcp", "udp", "tcp"]}
)


def features(source, **options):
    flows = hedgerow.read_flows(source, **options)
    frame = pl.concat(flows.typed(batch) for batch in flows.batches())
    return frame.rename(str.lower)


def saved(tmp_path, content, name="flows.csv"):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


SAME = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped with points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "grouped with commas": CLEAN.replace("1200", '"1,200"'),
    "padded and recased": CLEAN.replace(",", " , ").replace("duration", "DURATION"),
    "empty rows": "\n\n" + CLEAN.replace("scan\n", "scan\n\n,,,\n  \n") + "\n",
    "title": "Flows of the north field, May\nExported by the gateway,,,\n\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "repeated header": CLEAN.replace("scan\n", f"scan\n{LINES[0].upper()}\n"),
    "units and totals": CLEAN.replace("label\n", "label\n-,-,,\n") + "Total,1287,,\n",
    "infinity": CLEAN.replace(",7,", "Infinity,7,"),
    "dash": CLEAN.replace(",7,", "-,7,"),
    "hexadecimal": CLEAN.replace(",80,", ",0x0050,"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "all quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in LINES),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_variant_reads_as_the_clean_file(tmp_path, text):
    path = saved(tmp_path, text)
    assert_frame_equal(features(path), EXPECTED)
    assert take_census(hedgerow.read_flows(path)).class_rows == [2, 1]


REFUSED = {
    "is empty": "",
    "has no header row": "1,2,3\n4,5,6\n",
    "not UTF-8 text": CLEAN.encode("utf-16"),
    "data row 2 of flows.csv has 'lots'": CLEAN.replace(",80,", ",lots,"),
    "Line 3 of flows.csv has 3 cells": CLEAN.replace("12.25,", ""),
    "Line 3 of flows.csv has 5 cells": CLEAN.replace("12.25", "12,25"),
    "'1,200' could be a decimal": 'bytes,label\n"1,200",0\n5,1\n',
    "mixes decimal commas": "a;b;label\n0,5;1;0\n2;0.25;1\n",
    "the limit is 2,000": ",".join(f"c{i}" for i in range(2001)) + "\n" + "1," * 2000 + "1\n",
    "has a line of over": CLEAN + "9" * 2**21,
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_unclear_file_is_refused_by_cause(tmp_path, message, content):
    with pytest.raises(InputError, match=message):
        features(saved(tmp_path, content))


def test_other_formats_give_the_same_rows(tmp_path):
    table = pl.read_csv(io.StringIO(CLEAN))
    table.write_parquet(tmp_path / "flows.parquet")
    table.write_excel(tmp_path / "flows.xlsx", position="B3")
    packed = saved(tmp_path, gzip.compress(CLEAN.encode()), "flows.csv.gz")
    sources = [tmp_path / "flows.parquet", tmp_path / "flows.xlsx", packed, table, table.lazy()]
    for source in [*sources, pd.read_csv(io.StringIO(CLEAN))]:
        assert_frame_equal(features(source), EXPECTED)


def test_parts_may_order_and_spell_columns_differently(tmp_path):
    table = pl.read_csv(io.StringIO(CLEAN))
    table[:2].write_csv(tmp_path / "a.csv")
    table[2:].select(table.columns[::-1]).rename(str.upper).write_csv(tmp_path / "b.csv")
    for source in (tmp_path, str(tmp_path / "*.csv"), [tmp_path / "a.csv", tmp_path / "b.csv"]):
        assert_frame_equal(features(source), EXPECTED)
    table.drop("bytes").write_csv(tmp_path / "c.csv")
    with pytest.raises(InputError, match=r"c\.csv lacks the column 'bytes'"):
        features(tmp_path)


def test_late_rows_decide_nothing_wrongly(tmp_path, monkeypatch):
    monkeypatch.setattr(streams.chunks, "__defaults__", (2_000,))
    rows = [f"{i * 7 % 13},,0" for i in range(2_000)] + ["2.5,mqtt,1"]
    frame = features(saved(tmp_path, "size,service,label\n" + "\n".join(rows)))
    assert frame.row(-1) == (2.5, "mqtt")
    assert frame.height == 2_001


def test_damaged_and_explosive_archives_are_refused(tmp_path):
    whole = gzip.compress((CLEAN * 500).encode())
    with pytest.raises(InputError, match="not a whole gzip file"):
        features(saved(tmp_path, whole[:-20], "cut.csv.gz"))
    bomb = saved(tmp_path, gzip.compress(b"\n" * 70 * 2**20), "bomb.csv.gz")
    with pytest.raises(InputError, match="expands to more than 500 times"):
        list(streams.chunks(bomb))


@given(st.text('ab1.,;"\n\r\t -', max_size=80))
def test_any_text_is_read_or_refused(text):
    try:
        batches = list(read_delimited(streams.line_blocks(iter([text.encode()]), "x"), "x"))
    except InputError:
        return
    assert all(batch.frame.width >= 2 for batch in batches)


@pytest.mark.parametrize(
    "spelt",
    [
        ["2024-03-31 14:05:00", "2024-04-01 02:00:00"],
        ["2024-03-31T16:05:00+02:00", "2024-04-01T02:00:00Z"],
        ["31/03/2024 02:05:00 PM", "01/04/2024 02:00:00 AM"],
        ["03/31/2024 14:05", "04/01/2024 02:00"],
        ["1711893900", "1711936800"],
    ],
)
def test_times_in_any_clear_spelling(spelt):
    assert as_seconds(pl.Series("t", spelt)).to_list() == [1711893900, 1711936800]


def test_day_or_month_first_is_not_guessed():
    with pytest.raises(InputError, match="day-first or month-first"):
        as_seconds(pl.Series("t", ["01/02/2024", "02/01/2024"]))


def test_a_workbooks_numbers_keep_every_digit(tmp_path):
    table = pl.DataFrame({"size": [0.1234567890123, 1e-12, 2.75e27, 3.0], "label": [0, 1, 0, 1]})
    table.write_excel(tmp_path / "flows.xlsx")
    assert features(tmp_path / "flows.xlsx").equals(table.drop("label"))
