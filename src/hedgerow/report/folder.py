"""An audit's output folder. It replaces only files that an audit wrote there."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from hedgerow.core.errors import InputError
from hedgerow.core.files import write_whole
from hedgerow.core.options import option
from hedgerow.core.outputs import OWN_FOLDER, Output, OutputKind
from hedgerow.model.contract import Model

Content = str | bytes | Path | Model
_AUDIT_FILE = OutputKind("a file that an audit wrote")


class Folder:
    """Receipts and work in progress are kept under `.hedgerow`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._own = path / OWN_FOLDER
        self.resume = self._own / "resume"

    def _output(self, name: str) -> Output:
        return Output(self.path / name, _AUDIT_FILE, self.path)

    def _own_tables(self) -> list[Output]:
        tables = (self._output(path.name) for path in self.path.glob("table-*.csv"))
        return [table for table in tables if table.has_receipt]

    def _migrate(self) -> None:
        """Release 0.1.0 kept a list of the files that it wrote, in place of receipts."""
        listing = self._own / "files.json"
        with suppress(OSError, ValueError, TypeError):
            names = set(json.loads(listing.read_bytes()))
            for path in (*self.path.glob("*"), *self.path.glob("models/*")):
                if (name := path.relative_to(self.path).as_posix()) in names:
                    self._output(name).vouch_for(path)
            listing.unlink()

    def _require_own(self, names: Iterable[str]) -> None:
        for folder in (self.path, self.path / "models"):
            if folder.exists() and not folder.is_dir():
                raise InputError(f"{folder} is a file; {option('out')} needs a folder.")
        self._migrate()
        for name in names:
            self._output(name).require_own()

    def claim(self, names: Iterable[str]) -> None:
        """Fails now, and not after the work, if an audit could not write these and its tables."""
        self._require_own(names)
        for table in self._own_tables():
            table.require_own()

    def write(self, files: Mapping[str, Content], *, drops_other_tables: bool = False) -> None:
        """Everything is written aside first, so a failure leaves the earlier audit whole.

        An earlier audit's models are never dropped, as they may be deployed.
        """
        self._require_own(files)
        self._own.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._own) as scratch:
            for name, content in files.items():
                (draft := Path(scratch, name)).parent.mkdir(exist_ok=True)
                if isinstance(content, str | bytes):
                    write_whole(draft, content)
                elif isinstance(content, Path):
                    shutil.copy(content, draft)  # a private model stays private
                else:
                    content.save(draft)
            with FileLock(self._own / "lock"):  # so that the files in place are all one audit's
                for name in files:
                    (output := self._output(name)).path.parent.mkdir(exist_ok=True)
                    output.vouch_for(Path(scratch, name))
                    Path(scratch, name).replace(output.path)
                for table in self._own_tables() if drops_other_tables else ():
                    if table.path.name not in files and table.is_own():
                        table.remove()
