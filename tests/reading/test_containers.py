"""Compressed files, archives, ARFF and files without a header give the plain file's rows."""

import gzip
import io
import json
import os
import tracemalloc
from contextlib import suppress

import polars as pl
import pytest
from captures.support import events
from gateway.scenes import routine
from gateway.support import HEADER, flow, lines
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from reading.samples import CODECS, frame_of, save, sides, table, tarred, zipped
from scipy.io import arff as scipy_arff

import hedgerow
from hedgerow import InputError
from hedgerow.readers.archives import contents
from hedgerow.readers.arff import read_arff
from hedgerow.readers.finding import find_files
from hedgerow.readers.jsonarray import read_json_array
from hedgerow.readers.streams import STDIN, InputFile

PLAIN = table(30).encode()
PACKED = {f"flows.csv{suffix}": pack(PLAIN) for suffix, pack in CODECS.items()}
PACKED |= {f"flows.tar{end}": pack(tarred({"a/flows.csv": PLAIN})) for end, pack in CODECS.items()}
PACKED |= {
    "flows.zip": zipped({"flows.csv": PLAIN, "README.md": "Flows.", "__MACOSX/._flows.csv": "\0"}),
    "flows.tar": tarred({"./flows.csv": PLAIN}),
    "nested.zip": zipped({"inner.tgz": gzip.compress(tarred({"a.csv.gz": gzip.compress(PLAIN)}))}),
    "odd-name.zip": zipped({"../../flows.dat": PLAIN}),
    "misnamed.csv": CODECS[".xz"](PLAIN),
    "unpacked-by-a-browser.csv.gz": PLAIN,
    "two-frames.zst": CODECS[".zst"](PLAIN[:99]) + CODECS[".zst"](PLAIN[99:]),
}


@pytest.mark.parametrize("name", PACKED)
def test_a_container_gives_the_plain_files_rows(tmp_path, name):
    expected = frame_of(save(tmp_path / "plain.csv", PLAIN))
    assert_frame_equal(frame_of(save(tmp_path / name, PACKED[name])), expected)


def test_formats_that_need_a_file_are_read_from_an_archive(tmp_path):
    rows = pl.read_csv(PLAIN)
    rows.write_parquet(parquet := io.BytesIO())
    rows.write_excel(workbook := io.BytesIO())
    files = {"a.parquet": parquet.getvalue(), "b.xlsx": workbook.getvalue()}
    assert (
        frame_of(save(tmp_path / "a.zip", zipped(files)))["size"].to_list() == [*rows["size"]] * 2
    )


def test_compressed_standard_input(cli, tmp_path):
    log = save(tmp_path / "a", CODECS[".zst"]((HEADER + lines(flow(), flow())).encode()))
    with log.open("rb") as stream:
        assert cli("flows", "-", stdin=stream).stdout.count("\n") == 3


@pytest.mark.parametrize("name", [name for name in PACKED if "browser" not in name])
def test_a_container_that_is_cut_short_is_refused(tmp_path, name):
    content = PACKED[name][:800] if name == "flows.tar" else PACKED[name][:-12]
    with pytest.raises(InputError, match="is not a whole"):
        frame_of(save(tmp_path / name, content))


def test_a_tar_file_that_is_cut_between_members_is_refused(tmp_path):
    content = tarred({"a.csv": table(3), "b.csv": table(3)})[:1024]
    with pytest.raises(InputError, match="not a whole tar file"):
        frame_of(save(tmp_path / "a.tar", content))


@pytest.mark.parametrize(
    "pack",
    [
        CODECS[".zst"],
        lambda content: zipped({"a.csv": content}),
        lambda content: zipped(
            {f"{n}.csv.zst": CODECS[".zst"](content[: 2**23]) for n in range(9)}
        ),
        lambda content: CODECS[".zst"](tarred({"a.csv": content})),
    ],
)
def test_the_expansion_limit_covers_all_that_a_file_holds(tmp_path, pack):
    bomb = save(tmp_path / "bomb", pack(b"a,b\n" + b"1,2\n" * 17 * 2**20))
    with pytest.raises(InputError, match="bomb expands to more than 500 times"):
        [sum(map(len, content)) for _, content in contents(find_files([bomb]).files)]


def test_archives_within_archives_have_a_limit(tmp_path):
    content = PLAIN
    for _ in range(4):
        content = zipped({"a.zip": content})
    with pytest.raises(InputError, match="within 3 archives, the limit"):
        frame_of(save(tmp_path / "a.zip", content))


@pytest.mark.parametrize("pack", [zipped, lambda files: gzip.compress(tarred(files), 1)])
def test_archives_are_streamed(tmp_path, pack):
    content = b"a,b\n" + (os.urandom(5_000).hex().encode() + b",1\n") * 2_000
    path = save(tmp_path / "large", pack({"a.csv": content}))
    tracemalloc.start()
    size = sum(len(c) for _, own in contents(find_files([path]).files, 2**16) for c in own)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size == len(content) > 5 * peak


@settings(max_examples=150)
@given(st.sampled_from(sorted(PACKED)), st.integers(0, 700), st.binary(min_size=1, max_size=3))
def test_a_damaged_container_is_read_or_refused(tmp_path_factory, name, at, noise):
    content = bytearray(PACKED[name])
    at %= len(content)
    content[at : at + len(noise)] = noise
    with suppress(InputError):
        rows = len(hedgerow.read_flows(save(tmp_path_factory.getbasetemp() / name, content)))
        assert rows == 30 or name in ("flows.tar", "unpacked-by-a-browser.csv.gz") or ".zst" in name


ARFF = """% A comment
@RELATION 'flows'

@attribute 'flow size' numeric
@ATTRIBUTE service {http, 'a, b', dns}
@attribute class {normal,anomaly}
@data
1.5,'a, b',normal
% another
?,http,anomaly
7,dns,anomaly
"""


def test_arff_agrees_with_scipy(tmp_path):
    theirs, _ = scipy_arff.loadarff(io.StringIO(ARFF))
    ours = frame_of(save(tmp_path / "a.arff", ARFF))
    assert ours["flow size"].fill_null(-1).to_list() == [1.5, -1, 7]
    assert ours["service"].to_list() == [cell.decode() for cell in theirs["service"]]
    assert sides(tmp_path / "a.arff") == (1, 2, 0)


def test_sparse_arff_and_its_errors(tmp_path):
    head = ARFF.partition("1.5")[0]
    rows = frame_of(save(tmp_path / "a", head + "{0 3, 2 anomaly}\r\n{}\r\n{1 'a, b'}\r\n")).rows()
    assert rows == [(3, "http", "anomaly"), (0, "http", "normal"), (0, "a, b", "normal")]
    for row, message in (("1,'http,normal", "Line 8 of a is not"), ("1,http", "Line 8 of a has 2")):
        with pytest.raises(InputError, match=message):
            frame_of(save(tmp_path / "a", head + row + "\n"))


def pieces(*given):
    return st.lists(st.sampled_from(given) | st.binary(max_size=3), max_size=14)


@settings(max_examples=250)
@given(pieces(*ARFF.encode().splitlines(True), *(bytes([c]) for c in b"{},'\"\\%?\n 1")))
def test_any_arff_gives_rows_or_a_refusal(parts):
    content = b"@relation a\n@attribute a real\n@attribute b real\n@data\n"[
        : 12 if parts[1::2] == [] else None
    ]
    content += b"".join(parts)
    with suppress(InputError):
        batches = list(read_arff(InputFile(None, "a"), iter([content])))
        assert sum(batch.frame.height for batch in batches) <= content.count(b"\n") + 1


@given(st.lists(st.text('a"\\[]{},\n é', max_size=6), min_size=1, max_size=8), st.integers(1, 40))
def test_a_json_array_is_read_alike_wherever_its_chunks_end(texts, size):
    content = json.dumps([{"a": text, "b": 1} for text in texts], indent=1, ensure_ascii=False)
    content = content.encode() * 2
    chunks = (content[at : at + size] for at in range(0, len(content), size))
    (batch,) = read_json_array(InputFile(STDIN, "a"), chunks)
    assert batch.frame["a"].to_list() == texts * 2
    with pytest.raises(InputError, match="not valid JSON"):
        list(read_json_array(InputFile(STDIN, "a"), iter([content[: -min(size, 5)]])))


@settings(max_examples=250)
@given(pieces(b'{"a":1,"b":"x"}', b"[", b"]", b",", b"{", b"}", b'"', b"No matching flows", b"1"))
def test_any_json_array_gives_rows_or_a_refusal(parts):
    content = b'[{"a":1},' + b"".join(parts)
    with suppress(InputError):
        batches = list(read_json_array(InputFile(STDIN, "a"), iter([content])))
        assert 1 <= sum(batch.frame.height for batch in batches) <= content.count(b"{")


def test_suricatas_records_keep_their_context_in_a_json_array(tmp_path):
    eve = routine(0, 2).write("suricata", tmp_path)
    array = save(tmp_path / "array.json", f"[{','.join(eve.read_text().splitlines())}]")
    assert events(array, "name") == events(eve, "name") != []


def kdd_row(number, *ending):
    return ",".join([str(number), "tcp", "http", "SF", *["0.5"] * 37, *ending]) + "\n"


@pytest.mark.parametrize("ending", [("", "21"), (".",)], ids=["nsl-kdd", "kdd-cup"])
def test_kdd_has_its_published_names(tmp_path, ending):
    names = ("normal", "neptune", "smurf")
    text = "".join(kdd_row(n, name + ending[0], *ending[1:]) for n, name in enumerate(names))
    flows = hedgerow.read_flows(save(tmp_path / "KDDTrain+.txt", text).parent)
    assert (flows.profile.name, len(flows.features), sides(flows.table)) == (
        "nsl-kdd",
        41,
        (1, 2, 0),
    )
    assert list(flows.features)[-1] == "dst_host_srv_rerror_rate"


@pytest.mark.parametrize("name", ["level", "difficulty_level"])
def test_kdds_difficulty_is_no_feature(tmp_path, name):
    rows = frame_of(save(tmp_path / "a", kdd_row(1, "normal", "21") + kdd_row(2, "back", "9")))
    flows = hedgerow.read_flows(rows.rename({"difficulty": name, "label": "attack"}))
    assert len(flows.features) == 41


def test_raw_unsw_has_its_published_names(tmp_path):
    row = "10.0.0.1,0x000b,10.0.1.1,53,udp,CON,0.001,132,164,31,29,0,0,dns," + "7," * 33
    path = save(tmp_path / "UNSW-NB15_1.csv", f"\ufeff{row},0\r\n{row} Fuzzers ,1\r\n")
    assert sides(path) == (1, 1, 0)
    assert frame_of(path).select("srcip", "sttl").row(0) == ("10.0.0.1", 31)
    assert hedgerow.read_flows(path).profile.name == "unsw-nb15"


def test_names_for_any_other_file(cli, tmp_path):
    header, _, rows = table(6).partition("\n")
    path, expected = save(tmp_path / "a.csv", rows), frame_of(save(tmp_path / "b.csv", table(6)))
    listing = save(tmp_path / "names.txt", header.replace(",", "\n") + "\n")
    for names in (header, header.split(","), listing):
        assert_frame_equal(frame_of(path, names=names), expected)
    assert "6 rows" in cli("inspect", path, "--names", header).stdout
    with pytest.raises(InputError, match=r"no header row.*names="):
        frame_of(path)
    with pytest.raises(InputError, match=r"has 5 columns, and .* has 2 names"):
        frame_of(path, names="a,b")


def test_a_row_of_words_and_addresses_is_not_taken_for_a_header(tmp_path):
    with pytest.raises(InputError, match="no header row"):
        frame_of(save(tmp_path / "a", "10.0.0.1,tcp,http,SF,ok,benign\n" * 3))


@pytest.mark.parametrize("marked", [[10], [10, 20]])
def test_a_stray_quotation_mark_is_named_or_kept(tmp_path, marked):
    rows = [f"{n}.5,benign," + ('5" pipe' if n in marked else "x") for n in range(30)]
    with pytest.raises(InputError, match=r"Line 12 of a\.csv has a quotation mark"):
        frame_of(save(tmp_path / "a.csv", "size,label,note\n" + "\n".join(rows) + "\n"))


def test_quoted_cells_may_hold_lines_and_quotation_marks(tmp_path):
    text = 'size,note,label\n1,"a\n5"" pipe",0\n2,"b",1\n'
    assert frame_of(save(tmp_path / "a.csv", text))["note"].to_list() == ['a\n5" pipe', "b"]


def test_an_odd_first_row_is_not_taken_for_a_title(tmp_path):
    rows = kdd_row(1, "normal", "21").replace("tcp", "tcp.") + kdd_row(2, "back", "9")
    for text in (rows, "KDD, our copy" + "," * 41 + "\n" + rows):
        assert frame_of(save(tmp_path / "a", text))["duration"].to_list() == [1, 2]
