"""The one guard that decides whether a command may replace, or add to, an existing file.

Some formats name themselves, as a model file does. A table cannot: the user's own may have the
very same columns. So for those, a receipt with the file's SHA-256 is kept in `.hedgerow/receipts`,
and the file is replaced only while it still matches.
"""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from hedgerow.core.errors import InputError
from hedgerow.core.files import replacing, write_whole

OWN_FOLDER = ".hedgerow"
_HEAD_BYTES = 2**16


@dataclass(frozen=True)
class OutputKind:
    """`recognises` tells a format that names itself from its first bytes."""

    name: str  # completes "is not ...", as in "a Hedgerow model"
    recognises: Callable[[bytes], bool] | None = None


def digest_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class _Comparison(io.RawIOBase):
    """A stream that stores nothing, and fails at the first byte that differs from a file's."""

    def __init__(self, existing: IO[bytes]) -> None:
        self.existing, self.differs = existing, False

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        content = bytes(content)
        if self.differs or self.existing.read(len(content)) != content:
            self.differs = True
            raise OSError("the content differs")
        return len(content)


@dataclass(frozen=True)
class Output:
    path: Path
    kind: OutputKind
    folder: Path | None = None  # that keeps the receipt; by default, the file's own

    @property
    def _receipt(self) -> Path:
        path = self.path if self.folder else self.path.resolve()
        folder = self.folder or path.parent
        # The suffix keeps a search of the folder for tables from finding receipts too.
        return folder / OWN_FOLDER / "receipts" / f"{path.relative_to(folder)}.sha256"

    def _vouched(self) -> list[str]:
        with suppress(OSError):
            return self._receipt.read_text(errors="replace").splitlines()
        return []

    @property
    def has_receipt(self) -> bool:
        return bool(self._vouched())

    def is_own(self) -> bool:
        """Whether writing here can lose nothing but an earlier output of this kind."""
        if not self.path.is_file() or not self.path.stat().st_size:
            return True
        if self.kind.recognises:
            with self.path.open("rb") as stream:
                return self.kind.recognises(stream.read(_HEAD_BYTES))
        vouched = self._vouched()
        return bool(vouched) and f"{digest_of(self.path)} {self.kind.name}" in vouched

    def _refusal(self) -> InputError:
        edited = "" if self.kind.recognises else ", or was changed afterwards"
        return InputError(
            f"{self.path} exists and is not {self.kind.name}{edited}; "
            "remove it, or name another file."
        )

    def require_apart_from(self, inputs: Iterable[Path]) -> None:
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder; name a file to write.")
        for other in inputs:
            is_link = self.path.exists() and other.exists() and self.path.samefile(other)
            if is_link or self.path.resolve() == other.resolve():
                raise InputError(
                    f"{self.path} is also an input or another output; write to another file."
                )

    def require_own(self, inputs: Iterable[Path] = ()) -> None:
        self.require_apart_from(inputs)
        if not self.is_own():
            raise self._refusal()

    def vouch_for(self, content: Path) -> None:
        """Call it before `content` is moved into place. A crash then leaves either file ours."""
        if not self.kind.recognises:
            lines = [f"{digest_of(content)} {self.kind.name}", *self._vouched()[:1]]
            write_whole(self._receipt, "\n".join(lines))

    def _before_swap(self, draft: Path) -> None:
        self.require_own()  # again, as someone may have saved a file here meanwhile
        self.vouch_for(draft)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self._receipt.unlink(missing_ok=True)

    @contextmanager
    def _comparing(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as existing:
            comparison = _Comparison(existing)
            try:
                yield cast(IO[bytes], comparison)
            except Exception:  # a library may wrap the stream's error in one of its own
                if not comparison.differs:
                    raise
            if comparison.differs or existing.read(1):
                raise self._refusal() from None
        self.vouch_for(self.path)

    @contextmanager
    def writing(self, *, private: bool = False) -> Iterator[IO[bytes]]:
        """A stream that replaces the file. Any other file must already hold the same bytes."""
        self.require_apart_from(())
        with (
            replacing(self.path, before_swap=self._before_swap, private=private)
            if self.is_own()
            else self._comparing()
        ) as stream:
            yield stream
