"""The files that paths, globs, folders and archives hold: each is read, or named as left out."""

import glob
import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hedgerow.core.errors import InputError, naming_read_errors
from hedgerow.core.outputs import OWN_FOLDER
from hedgerow.readers.archives import contents, is_archive, members, stored_file
from hedgerow.readers.compression import plain_name
from hedgerow.readers.streams import STDIN, InputFile, chunks
from hedgerow.readers.survey import CONTEXT, HEAD_BYTES, Survey, is_side_table, survey

_NAMED_SINGLY = 40  # for one reason; with more, files that differ only in digits go together
_HIDDEN, _STATISTICS = "hidden", "ZeekControl's statistics"
_NOT_A_FILE = "a broken link, or not a file"
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


class LeftOut(NamedTuple):
    name: str
    reason: str


@dataclass
class Found:
    files: list[InputFile] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)  # "zeek" or "suricata", for each such file
    side_logs: dict[str, list[InputFile]] = field(default_factory=dict)  # Zeek's others, by kind

    def notes(self) -> list[str]:
        by_reason = defaultdict(list)
        for name, reason in self.left_out:
            by_reason[reason].append(name)
        notes = []
        for reason, names in by_reason.items():
            if len(names) > _NAMED_SINGLY:
                alike = defaultdict(list)
                for name in names:
                    alike[re.sub(r"\d[\d:_-]*", "*", name)].append(name)
                names = [f"{k} ({len(v):,} files)" if v[1:] else v[0] for k, v in alike.items()]
            opening = f"Used only as {reason}" if reason == CONTEXT else f"Left out ({reason})"
            notes.append(f"{opening}: {', '.join(names)}.")
        return notes


def distinct_names(locations: Iterable[str]) -> dict[str, str]:
    """For each path, the shortest ending that tells it from the others."""
    parts = {location: location.split("/") for location in locations}
    names: dict[str, str] = {}
    for count in range(1, max(map(len, parts.values()), default=0) + 1):
        endings = {location: "/".join(words[-count:]) for location, words in parts.items()}
        uses = Counter(endings.values())
        names = {key: ending for key, ending in endings.items() if uses[ending] == 1} | names
    return names


def _matches(pattern: Path) -> list[str]:
    """Brackets are part of a name where such a name exists, and otherwise a set of characters."""
    base = next(folder for folder in pattern.parents if folder.is_dir())
    rest = str(pattern.relative_to(base))
    for spelt in (rest.replace("[", "[[]"), rest):
        if found := glob.glob(spelt, root_dir=base, recursive=True):  # noqa: PTH207 (** and links)
            return [str(base / match) for match in sorted(found)]
    return []


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX")) and name not in (".", "..")


def _is_statistics(folder: Path) -> bool:
    if folder.name != "stats":
        return False
    beside = (path.name for path in folder.parent.iterdir())
    return (folder / "www").is_dir() or any(n == "current" or _DAY.fullmatch(n) for n in beside)


@dataclass
class _FoundFile:
    file: InputFile
    shown: str  # as the user would find it
    survey: Survey
    is_named: bool = False  # by the user, so it is read whatever it seems to be
    head_digest: bytes = b""

    def leave_out(self, reason: str) -> None:
        if not self.is_named:
            self.survey = Survey(reason)


class _Search:
    def __init__(self, header: tuple[str, ...]) -> None:
        self._header = header
        self._visited: dict[Path, Path] = {}
        self.found_files: list[_FoundFile] = []

    def _pass_over(self, path: Path, reason: str) -> None:
        shown = f"{path}/" if path.is_dir() else str(path)
        self.found_files.append(_FoundFile(InputFile(path, path.name), shown, Survey(reason)))

    def _is_new(self, path: Path) -> bool:
        if (earlier := self._visited.get(real := path.resolve())) is None:
            self._visited[real] = path
        elif earlier != path:
            self._pass_over(path, "another name for what was already found")
        return earlier is None

    def _note(self, file: InputFile, head: bytes, *, is_named: bool) -> None:
        shown, digest = "/".join([str(file.path), *file.members]), hashlib.sha256(head).digest()
        self.found_files.append(_FoundFile(file, shown, survey(file, head), is_named, digest))

    def _archive(self, file: InputFile) -> None:
        start = len(self.found_files)
        for inner, content in members(file, chunks(file.path, HEAD_BYTES), HEAD_BYTES):
            self._note(inner, next(content) if content else b"", is_named=False)
            way = "/".join(inner.members)
            if content is None:
                self.found_files[-1].leave_out("a link, or not a file")
            elif any(map(_is_hidden, way.split("/"))):
                self.found_files[-1].leave_out(_HIDDEN)
            elif re.search(r"(^|/)stats/www/", way):
                self.found_files[-1].leave_out(_STATISTICS)
        if start == len(self.found_files):
            self._pass_over(file.path, "empty")

    def _file(self, path: Path, *, is_named: bool) -> None:
        file = replace(stored_file(path), header=self._header)
        if path == STDIN or not path.is_file():  # it can be read only once
            self.found_files.append(_FoundFile(file, file.name, Survey(), is_named=True))
        elif is_archive(head := next(chunks(path, HEAD_BYTES), b"")):
            self._archive(file)
        else:
            self._note(file, head, is_named=is_named)

    def _folder(self, folder: Path) -> None:
        with naming_read_errors(folder):
            inside = sorted(path for path in folder.iterdir() if path.name != OWN_FOLDER)
        for path in inside:
            if _is_hidden(path.name):
                self._pass_over(path, _HIDDEN)
            elif not (path.is_dir() or path.is_file()):
                self._pass_over(path, _NOT_A_FILE)
            elif path.is_dir() and _is_statistics(path):
                self._pass_over(path, _STATISTICS)
            elif path.is_dir() and path.resolve() in folder.resolve().parents:
                self._pass_over(path, "a link to a folder above it")
            elif self._is_new(path):
                self._folder(path) if path.is_dir() else self._file(path, is_named=False)

    def add(self, path: Path) -> None:
        if path != STDIN and not path.exists():
            if path.is_symlink() or not (matches := _matches(path)):
                raise InputError(f"{path} does not exist.")
            for match in map(Path, matches):
                self.add(match)
        elif path.is_dir() and _is_statistics(path):
            self._pass_over(path, _STATISTICS)
        elif self._is_new(path):
            self._folder(path) if path.is_dir() else self._file(path, is_named=True)


def _digest(file: InputFile) -> bytes:
    digest = hashlib.sha256()
    for _, content in contents([file]):
        for chunk in content:
            digest.update(chunk)
    return digest.digest()


def _leave_out_copies(chosen: list[_FoundFile]) -> None:
    """A download may lie beside what was unpacked from it, and a log beside its labelled copy."""

    def identity(one: _FoundFile) -> tuple[str, bytes]:
        return plain_name(PurePosixPath(one.shown).name), one.head_digest

    plain = {identity(one): one for one in chosen if one.file.is_plain}
    names = {plain_name(one.shown) for one in chosen}
    for one in (one for one in chosen if not one.is_named):
        twin = None if one.file.is_plain else plain.get(identity(one))
        if twin and _digest(twin.file) == _digest(one.file):
            one.leave_out("a packed copy of a file that was read")
        elif one.survey.log and f"{plain_name(one.shown)}.labeled" in names:
            one.leave_out("its labelled copy was read")


def find_files(given: Sequence[str | os.PathLike[str]], header: Sequence[str] = ()) -> Found:
    """The files to read, each once and in order. `header` names the columns of delimited text."""
    if not given:
        raise InputError("No flow files were given.")
    search = _Search(tuple(header))
    for item in given:
        search.add(Path(item).expanduser())
    everything = search.found_files
    if len(everything) == 1 and everything[0].file.members and everything[0].head_digest:
        everything[0].is_named = True  # an archive of one file stands for that file

    if any(one.survey.log for one in everything):
        for one in everything:
            one.is_named &= not one.survey.side_log  # as with logs/*.log

    def chosen() -> list[_FoundFile]:
        return [one for one in everything if one.is_named or not one.survey.why_not]

    widest = max((one.survey.columns for one in chosen()), key=len, default=frozenset())
    for one in everything:
        if is_side_table(one.survey, widest):
            one.leave_out("a table with other columns than the flows")
    _leave_out_copies(chosen())
    names = distinct_names(one.file.location for one in chosen())
    found = Found(logs=[one.survey.log for one in chosen() if one.survey.log])
    for one in everything:
        if one.survey.why_not and not one.is_named:
            found.left_out.append(LeftOut(one.shown, one.survey.why_not))
            if one.survey.side_log:
                found.side_logs.setdefault(one.survey.side_log, []).append(one.file)
        else:
            name = max(one.file.name, names.get(one.file.location, ""), key=len)
            found.files.append(replace(one.file, name=name, is_capture=one.survey.is_capture))
    if not found.files:
        place = ", ".join(map(str, given))
        raise InputError(" ".join([f"{place} holds no flow files.", *found.notes()]))
    return found
