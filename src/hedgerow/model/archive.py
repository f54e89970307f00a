"""The model file: a zip of a JSON manifest, NumPy arrays and ONNX graphs. No pickle, no code."""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, StrictInt, ValidationError

from hedgerow.core.errors import InputError
from hedgerow.core.forks import require_working_threads
from hedgerow.core.outputs import Output, OutputKind
from hedgerow.core.validation import first_problem
from hedgerow.model.manifest import Members, Part, Stored, StoredTypes
from hedgerow.version import __version__

FORMAT = 3
MAX_MODEL_BYTES = 2 * 2**30
MAX_MANIFEST_BYTES = 256 * 2**20
_MANIFEST, _CHECKSUM = "manifest.json", "checksum"


class _Header(BaseModel):
    """What every format's manifest begins with."""

    format: StrictInt
    hedgerow: str
    model: dict[str, object]


def _begins_as_model(head: bytes) -> bool:
    """By the start of its first member, so that a model which was cut short is still one."""
    name_at, manifest = 30, _MANIFEST.encode()
    if not head.startswith(b"PK\x03\x04") or not head[name_at:].startswith(manifest):
        return False
    try:
        text = zlib.decompressobj(-zlib.MAX_WBITS).decompress(head[name_at + len(manifest) :], 64)
    except zlib.error:
        return False
    return bool(re.match(rb'\{"format": \d+, "hedgerow": ', text))


MODEL_FILE = OutputKind("a Hedgerow model", _begins_as_model)


def _checksum(members: Mapping[str, bytes]) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(members):
        digest.update(f"{name}:{len(members[name])}:".encode())
        digest.update(members[name])
    return digest.hexdigest().encode()


def fingerprint(part: Stored) -> str:
    """Hexadecimal digits that stay the same when the part is saved and loaded."""
    members = Members()
    manifest = json.dumps(members.add_part(part), sort_keys=True).encode()
    return _checksum({_MANIFEST: manifest, **members.files}).decode()


def write_archive(model: Stored, path: Path, *, private: bool = False) -> None:
    (output := Output(path, MODEL_FILE)).require_own()
    parts = Members()
    header = _Header(format=FORMAT, hedgerow=__version__, model=parts.add_part(model))
    members = {_MANIFEST: json.dumps(dict(header), allow_nan=False).encode(), **parts.files}
    with output.writing(private=private) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in {**members, _CHECKSUM: _checksum(members)}.items():
            # ZipInfo's fixed date makes equal models equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)


def _read_members(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        too_large = sum(member.file_size for member in archive.infolist()) > MAX_MODEL_BYTES
        if too_large or archive.getinfo(_MANIFEST).file_size > MAX_MANIFEST_BYTES:
            raise InputError(
                f"{path.name} expands past the limit of 2 GiB, or 256 MiB of manifest."
            )
        members = {}
        for member in archive.infolist():
            with archive.open(member) as stream:
                members[member.filename] = stream.read(member.file_size + 1)
        return members


_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_INVALID = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, SyntaxError)


def read_archive(path: Path, expected: type[Part], types: StoredTypes) -> Part:
    require_working_threads()
    if not path.is_file():
        raise InputError(f"The model file {path} does not exist.")
    try:
        members = _read_members(path)
        header = _Header.model_validate(json.loads(members[_MANIFEST]))
    except InputError:
        raise
    except ValidationError as error:
        raise InputError(
            f"{path.name} is not a Hedgerow model, or is damaged {first_problem(error)}."
        ) from None
    except (*_UNREADABLE, *_INVALID):
        raise InputError(
            f"{path.name} is not a Hedgerow model, or is cut short or damaged."
        ) from None
    if header.format > FORMAT:
        raise InputError(
            f"{path.name} has model format {header.format}, and this release reads up to "
            f"{FORMAT}; upgrade Hedgerow."
        )
    if members.pop(_CHECKSUM, None) != _checksum(members):
        raise InputError(
            f"{path.name} was altered after it was saved: its checksum does not match."
        )
    try:
        return Members(members, types).part(header.model, expected)
    except ValidationError as error:
        raise InputError(f"{path.name} is not a valid model: {first_problem(error)}.") from None
    except (*_INVALID, RecursionError) as error:
        cause = str(error).splitlines()[0].rstrip(".") if str(error) else type(error).__name__
        raise InputError(f"{path.name} is not a valid model: {cause}.") from None
