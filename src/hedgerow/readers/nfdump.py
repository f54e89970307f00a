"""What nfdump writes around its records: summaries in its CSV, and keys that vary in its JSON."""

import re
from collections.abc import Collection, Sequence

import polars as pl

NO_FLOWS = rb"No match\w* flows"  # a pattern for its remark, which releases spell differently
OPTIONAL_KEYS = ["src4_addr", "dst4_addr", "src6_addr", "dst6_addr", "src_port", "dst_port"]
OPTIONAL_KEYS += ["tcp_flags", "icmp_type", "icmp_code"]
_OWN_COLUMNS = ({"sa", "da", "ipkt"}, {"firstseen", "srcaddr", "dstaddr"})
_SUMMARY_LINE = re.compile(
    rb'^"?(Summary|%b|flows\W+bytes\W+packets\W|\d+("? *[,;\t|] *"?\d+){5}\W*?$).*' % NO_FLOWS,
    re.MULTILINE | re.IGNORECASE,
)


def without_summaries(block: bytes, header: Sequence[str]) -> bytes:
    """Those lines left empty. Where runs are appended to one file, each has its own summary."""
    names = {name.strip().lower() for name in header}
    if len(header) <= 6 or not any(own <= names for own in _OWN_COLUMNS):
        return block
    if _SUMMARY_LINE.match(block):  # the end of a summary that began in the last block
        return _SUMMARY_LINE.sub(b"", block)
    # The pattern is slow, so it gets only the lines from the first of these words on.
    end = len(block)
    for word in (b"ummary", b"flows", b"SUMMARY"):
        # One byte is found much faster than a word, and rows seldom hold all of its letters.
        if all(letter in block for letter in word) and (at := block.find(word, 0, end)) >= 0:
            end = at
    if end == len(block):
        return block
    start = block.rfind(b"\n", 0, end) + 1
    return block[:start] + _SUMMARY_LINE.sub(b"", block[start:])


def is_record(keys: Collection[str]) -> bool:
    return "in_packets" in keys and ("src4_addr" in keys or "src6_addr" in keys)


def as_in_csv(cells: pl.DataFrame) -> pl.DataFrame:
    """One column for each address, and ICMP's type and code packed into the second port."""
    kind, code = (pl.col(name).cast(pl.Int32, strict=False) for name in ("icmp_type", "icmp_code"))
    frame = cells.with_columns(
        src4_addr=pl.coalesce("src4_addr", "src6_addr"),
        dst4_addr=pl.coalesce("dst4_addr", "dst6_addr"),
        src_port=pl.col("src_port").fill_null("0"),
        dst_port=pl.coalesce("dst_port", (256 * kind + code).cast(pl.String), pl.lit("0")),
        tcp_flags=pl.col("tcp_flags").fill_null("........"),
    )
    merged = ("src6_addr", "dst6_addr", "icmp_type", "icmp_code", "type", "src_addr", "dst_addr")
    return frame.drop(merged, strict=False).rename(
        {"src4_addr": "src_addr", "dst4_addr": "dst_addr"}
    )
