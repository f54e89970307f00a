"""Files that people take for flows, and what to do with each instead."""

import re

from hedgerow.core.errors import InputError

_UNPACK = "unpack it first"
_KINDS = (
    (rb"PK\x03\x04.{22}\x0d\0\0\0manifest\.json", "a Hedgerow model", "give flows in its place"),
    (rb"\x0c\xa5[\x01\x02]\0", "an nfcapd file", "convert it with `nfdump -r FILE -o csv`"),
    (rb"\x83\x10\0\x20", "a binary Argus file", "convert it with `ra -r FILE -n -u -c ,`"),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb"\x04\x22\x4d\x18", "compressed with LZ4", _UNPACK),
    (rb"\xd0\xcf\x11\xe0", "an old or encrypted workbook", "save it as .xlsx or CSV"),
    (rb"SQLite format 3\0", "an SQLite database", "export its flows as CSV"),
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch the file with `git lfs pull`"),
    (rb"(?i)\s*<(!doctype html|html)", "a web page", "download the file itself"),
)


def unreadable_kind(head: bytes) -> tuple[str, str] | None:
    """What a file that begins so is, and what to do with it, if it is one of those."""
    found = ((kind, fix) for magic, kind, fix in _KINDS if re.match(magic, head, re.DOTALL))
    return next(found, None)


def refuse_unreadable(head: bytes, name: str) -> None:
    if found := unreadable_kind(head):
        kind, fix = found
        raise InputError(f"{name} is {kind}, and cannot be read as flows; {fix}.")
