"""The files inside zip and tar archives, as streams. No member's name is ever used as a path."""

import tarfile
import zipfile
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path

from hedgerow.core.errors import InputError, naming_read_errors
from hedgerow.readers.compression import DAMAGE, ExpansionLimit, as_stream, codec_of, decompressed
from hedgerow.readers.streams import BLOCK_BYTES, STDIN, InputFile, chunks, display_name
from hedgerow.readers.unreadable import unreadable_kind
from hedgerow.readers.workbooks import is_workbook

MAX_NESTING = 3
_DAMAGE = (*DAMAGE, zipfile.BadZipFile, tarfile.TarError, UnicodeError, OverflowError)

# A link or a device has no content.
Member = tuple[str, Iterator[bytes] | None]


def _is_zip(head: bytes) -> bool:
    is_other = is_workbook(head) or unreadable_kind(head)
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06")) and not is_other


def is_archive(head: bytes) -> bool:
    return _is_zip(head) or head[257:263] in (b"ustar\0", b"ustar ")


def _damaged(name: str, kind: str, error: Exception) -> InputError:
    return InputError(f"{name} is not a whole {kind} file ({error}).")


def _zip_members(
    file: InputFile, content: Iterator[bytes], limit: ExpansionLimit, size: int
) -> Iterator[Member]:
    def read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        try:
            with archive.open(entry) as stream:
                yield from limit.read(stream, size)
        except RuntimeError:
            how = "with a password" if entry.flag_bits & 1 else "by a method that cannot be read"
            raise InputError(f"{file.name} is packed {how}; unpack it first.") from None
        except InputError:
            raise
        except (*_DAMAGE, ValueError) as error:
            raise _damaged(file.name, "zip", error) from None

    with file.on_disk(content) as path:
        try:
            archive = zipfile.ZipFile(path)
        except (*_DAMAGE, RuntimeError, ValueError) as error:
            raise _damaged(file.name, "zip", error) from None
        with archive:
            limit.require_room(sum(entry.file_size for entry in archive.infolist()))
            for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
                is_link = entry.external_attr >> 28 == 0o12
                if not entry.filename.endswith("/"):
                    yield entry.filename, None if is_link else read(archive, entry)


class _CheckedEntry(tarfile.TarInfo):
    """The library takes a damaged or missing header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_CheckedEntry":
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(error) from None


def _tar_members(
    file: InputFile, content: Iterator[bytes], limit: ExpansionLimit, size: int
) -> Iterator[Member]:
    def read(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> Iterator[bytes]:
        try:
            stream = archive.extractfile(entry)
            assert stream
            yield from limit.read(stream, size)
        except _DAMAGE as error:
            raise _damaged(file.name, "tar", error) from None

    try:
        with tarfile.open(
            fileobj=as_stream(content), mode="r|", bufsize=2**16, tarinfo=_CheckedEntry
        ) as archive:
            for entry in archive:
                limit.require_room(entry.size)
                if not entry.isdir():
                    yield entry.name, read(archive, entry) if entry.isfile() else None
    except InputError:
        raise
    except (*_DAMAGE, ValueError, RecursionError) as error:
        raise _damaged(file.name, "tar", error) from None
    for _ in content:  # a compressed stream has its checksum at the end
        pass


def members(
    file: InputFile,
    content: Iterator[bytes],
    size: int,
    wanted: Container[tuple[str, ...]] | None = None,
    limit: ExpansionLimit | None = None,
) -> Iterator[tuple[InputFile, Iterator[bytes] | None]]:
    """Every file in the archive and in those within it, in chunks of `size` bytes.

    `wanted` may limit them, by their `members`.
    Each one's content can be read only until the next is taken.
    """
    if len(file.members) >= MAX_NESTING:
        raise InputError(f"{file.name} lies within {MAX_NESTING} archives, the limit; unpack it.")
    limit = limit or ExpansionLimit(file.name, file.path.stat().st_size)
    head, seen = next(content, b""), Counter[str]()
    entries = _zip_members if _is_zip(head) else _tar_members
    for name, packed in entries(file, chain([head], content), limit, size):
        name = name.replace("\\", "/").removeprefix("./")
        name = name.encode(errors="replace").decode()  # which need not have been UTF-8
        seen[name] += 1
        if seen[name] > 1:
            name += f" ({seen[name]})"
        inner = replace(
            file, name=f"{file.name}/{name}", members=(*file.members, name), is_plain=False
        )
        if wanted is not None and inner.members not in wanted:
            continue
        if packed is None:
            yield inner, None
            continue
        rest = decompressed(packed, inner.name, limit, size)
        first = next(rest, b"")
        if is_archive(first):
            yield from members(inner, chain([first], rest), size, wanted, limit)
        else:
            yield inner, chain([first], rest)


def contents(
    files: Sequence[InputFile], size: int | None = None
) -> Iterator[tuple[InputFile, Iterator[bytes]]]:
    """Each file with its bytes, going through an archive once for all of its members."""
    for path, group in groupby(files, lambda file: file.path):
        wanted = {file.members: file for file in group}
        content = chunks(path, size) if size else chunks(path)
        if () in wanted:
            yield wanted[()], content
            continue
        ways = {way[:depth] for way in wanted for depth in range(1, len(way) + 1)}
        inside = members(stored_file(path), content, size or BLOCK_BYTES, ways)
        yield from ((wanted[file.members], own) for file, own in inside if own)


def stored_file(path: Path) -> InputFile:
    is_plain = False
    if path != STDIN and path.is_file():
        with naming_read_errors(path), path.open("rb") as stream:
            is_plain = not codec_of(stream.read(16))
    return InputFile(path, display_name(path), is_plain=is_plain)
