"""The files that paths, globs and folders name."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from hedgerow.core.errors import InputError
from hedgerow.core.outputs import OWN_FOLDER
from hedgerow.readers.formats import known_suffixes
from hedgerow.readers.streams import STDIN, chunks

# Zeek's conn log and Suricata's eve log, current or rotated; not conn-summary or conn_long.
_LOG_NAME = re.compile(
    r"(.*[._-])?(conn|eve)([._-]\d[\d._:t+z-]*)?\.(log|json|jsonl)([._-][\d._-]+|\.labell?ed)?"
)


def _holds_flows(path: Path) -> bool:
    """Whether a file that was found in a folder should be read."""
    name = path.name.lower().removesuffix(".gz")
    is_log = bool(_LOG_NAME.fullmatch(name)) and path.stat().st_size > 0
    if not is_log and ".log" in name:  # renamed, perhaps, but Zeek's header says what it is
        is_log = bool(re.search(rb"\n#path\tconn\r?\n", next(chunks(path, 512), b"")))
    is_hidden = name.startswith((".", "~$")) or OWN_FOLDER in path.parts
    return not is_hidden and (is_log or Path(name).suffix in known_suffixes())


def _expand(given: str) -> list[Path]:
    path = Path(given).expanduser()
    if path.is_dir():
        found = sorted(file for file in path.rglob("*") if file.is_file() and _holds_flows(file))
        if not found:
            raise InputError(f"The folder {given} holds no flow files.")
        return found
    if path == STDIN or path.exists():
        return [path]
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 (absolute patterns)
    if not matches:
        raise InputError(f"{given} does not exist.")
    return [file for match in matches for file in _expand(match)]


def find_files(given: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """The files that paths, globs and folders name, each once, in order."""
    found = [path for item in given for path in _expand(os.fspath(item))]
    if not found:
        raise InputError("No flow files were given.")
    return list({path.resolve(): path for path in found}.values())
