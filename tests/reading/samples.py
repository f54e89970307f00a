"""Small made-up files in the layouts that publishers and exporters use."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from datetime import UTC, datetime

import polars as pl

import hedgerow
from hedgerow.flows.census import take_census
from hedgerow.flows.portable import portable_tables
from hedgerow.readers.compression import zstd

CODECS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstd.compress}
NFDUMP_HEADER = "ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt\n"
NFDUMP_SUMMARY = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n60,90000,900,1700,2,100\n"


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def table(rows, start=0):
    lines = (
        f"{n}.5,{40 + n % 7},tcp,{n % 3},{('benign', 'scan')[n % 2]}\n"
        for n in range(start, start + rows)
    )
    return "duration,size,proto,retries,label\n" + "".join(lines)


def clock(seconds, shape="%Y-%m-%d %H:%M:%S"):
    return datetime.fromtimestamp(seconds, UTC).strftime(shape)


def nfdump_line(start, source, target, flags="...AP.S.", packets=5, size=400, proto="TCP", lasts=1):
    ends = f"{source[0]},{target[0]},{source[1]},{target[1]}"
    times = f"{clock(start)},{clock(start + lasts)},{lasts}.000"
    return f"{times},{ends},{proto},{flags},{packets},{size},0,0\n"


def frame_of(source, **options):
    return hedgerow.read_flows(source, **options).to_frame()


def portable(source, **options):
    return pl.concat(portable_tables(hedgerow.read_flows(source, **options)))


def sides(source, **options):
    """The counts of benign, attack and unlabelled rows."""
    census = take_census(hedgerow.read_flows(source, **options))
    benign = sum(census.class_rows[: census.labelling.classes.benign])
    return benign, sum(census.class_rows) - benign, census.unlabelled_rows
