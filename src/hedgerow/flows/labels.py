"""Which rows are benign, which are attacks and of what class, and which have no label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.core.arrays import Ints
from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.core.progress import log
from hedgerow.flows.values import MISSING, as_text
from hedgerow.readers.names import spaced_key

MAX_CLASSES = 200
NO_CLASS = -1

_BENIGN_WORD = re.compile(
    r"(benign|normal|legit|legitimate|clean|(no|non|not)[ _-]?(attack|malicious))"
    r"([ _.-]?(traffic|flows?|data|activity|behaviou?r|class|samples?|network|connections?"
    r"|operations?|packets?|\d))*"
)
_NEARLY_BENIGN = re.compile(
    r"(?<!non.)(?<!not.)(?<![a-z])(benign|normal|legit|legitimate)(?![a-z])|^benign(?!ware)"
)
_POSES_AS_BENIGN = re.compile(r"attack|evasion|mimic|looking|malicious|spoof|fake")
_ATTACK_WORD = re.compile(
    r"attack|malicious|malware|anomal|abnormal|intrusion|suspicious|dos\b|scan|flood|botnet|mirai"
    r"|brute|exploit|inject|spoof|mitm|probe|backdoor|ransom"
)
# CTU's labels add the direction, the capture and the service, to thousands of values in all.
_CTU_LABEL = re.compile(
    r"(?:flow=(?:from-|to-)?|from-|to-)(background|normal|botnet)(?![a-z]).*", re.IGNORECASE
)
_ASKS_IF_BENIGN = re.compile(r"((is|label|flag)_)*(benign|normal|legit|legitimate)(_label|_flag)?")
_UNLABELLED = {*MISSING, "unknown", "unlabeled", "unlabelled", "no label", "background", "tbd"}
_UNLABELLED |= {"needmanuallabel", "pending", "unclassified", "not labeled", "not labelled"}
_UNLABELLED |= {"<none>", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!"}
_NO, _YES = {"0", "false", "no", "n", "f"}, {"1", "true", "yes", "y", "t"}

Spellings = tuple[str | None, ...]


@dataclass(frozen=True)
class LabelRule:
    """`candidates` are columns that may hold the label; `class_columns` may refine it."""

    candidates: tuple[str, ...] = ()
    class_columns: tuple[str, ...] = ()
    benign: tuple[str, ...] = ()
    benign_is_complete: bool = False  # the user listed the benign values, so nothing is guessed
    is_doubtful: bool = False  # no candidate shows clearly that it is the label

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.candidates + self.class_columns))


@dataclass(frozen=True)
class Classes:
    """Class names as the labels spell them, benign ones first."""

    names: tuple[str, ...]
    benign: int

    @property
    def are_plain(self) -> bool:
        """Whether the classes say no more than benign or attack."""
        return len(self.names) <= 2


@dataclass(frozen=True)
class Labelling:
    column: str
    class_column: str
    benign_values: tuple[str, ...]
    classes: Classes
    class_of: Ints  # for each combination of spellings, an index into classes, or NO_CLASS


def _shortened(value: str | None) -> str | None:
    found = _CTU_LABEL.fullmatch(value or "")
    return found[1].capitalize() if found else value


def label_key(value: str | None) -> str:
    """`Benign `, `benign`; `1.0`, `1,0` and `1` compare alike."""
    words = unicodedata.normalize("NFKC", _shortened(value) or "").casefold().split()
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", " ".join(words)).removesuffix(".")


def is_benign_word(value: str) -> bool:
    return bool(_BENIGN_WORD.fullmatch(label_key(value)))


def is_unlabelled_word(value: str | None) -> bool:
    return label_key(value) in _UNLABELLED


def reads_like_labels(values: Iterable[str]) -> bool:
    """`normal` alone could be a priority or a mode. Beside an attack, it is a label."""
    keys = set(map(label_key, values))
    benign = set(filter(is_benign_word, keys))
    is_plain = any(not key.startswith(("normal", "clean")) for key in benign)
    return is_plain or (bool(benign) and any(map(_ATTACK_WORD.search, keys - benign)))


class LabelTally:
    """Numbers each combination of label cells, so that batches need not be kept."""

    def __init__(self, rule: LabelRule) -> None:
        self.rule = rule
        self.numbers: dict[Spellings, int] = {}
        self.counts: Counter[Spellings] = Counter()

    def add(self, cells: pl.DataFrame) -> Ints:
        hashes = (text := pl.DataFrame([as_text(column) for column in cells])).hash_rows()
        _, first, inverse, counts = np.unique(hashes.to_numpy(), True, True, True)
        combinations = [tuple(map(_shortened, row)) for row in text[first].rows()]
        for spellings, count in zip(combinations, counts, strict=True):
            self.numbers.setdefault(spellings, len(self.numbers))
            self.counts[spellings] += int(count)
        if len(self.numbers) > 50 * MAX_CLASSES:
            raise InputError(
                f"{listed(self.rule.columns)} has over {50 * MAX_CLASSES:,} values, and the "
                f"limit is {MAX_CLASSES} classes; group them, or name the label "
                f"column with {option('label')}."
            )
        return np.array([self.numbers[row] for row in combinations], np.int32)[inverse]

    def resolve(self) -> Labelling:
        cells = {
            name: [spellings[index] for spellings in self.numbers]
            for index, name in enumerate(self.rule.columns)
        }
        return _resolve(self.rule, cells, [self.counts[row] for row in self.numbers])


def _benign_keys(rule: LabelRule, column: str, keys: set[str]) -> set[str]:
    given = {label_key(value) for value in rule.benign}
    shown = listed(sorted(keys - {""}))
    if rule.benign_is_complete:
        if given & _NO and keys - _UNLABELLED <= _NO | _YES:
            return _NO
        if not given & keys:
            raise InputError(
                f"No row has {listed(rule.benign)} in {listed([column])}; "
                f"pass {option('benign')} with one of {shown}."
            )
        if forgotten := keys & {"benign", "normal"} - given:
            raise InputError(
                f"{listed([column])} also holds {listed(forgotten)}, which would count as an "
                f"attack; name it too, with {option('benign')} or in the profile."
            )
        return given
    keys = keys - _UNLABELLED
    named = {key for key in keys if is_benign_word(key) or key in given - _NO}
    unclear = any(
        _NEARLY_BENIGN.search(key) and not _POSES_AS_BENIGN.search(key) for key in keys - named
    )
    coded = any(key.isdigit() for key in named)  # then 0 is only another class's code
    if named and (unclear or (keys & _NO and not coded)):
        raise InputError(
            f"{listed([column])} mixes {shown}; name each benign value with {option('benign')}."
        )
    if named:
        return named
    if keys <= _NO | _YES:
        return _YES if _ASKS_IF_BENIGN.fullmatch(spaced_key(column)) else _NO
    if not unclear and given - _NO and not any(key.lstrip("-").isdigit() for key in keys):
        return given - _NO
    raise InputError(
        f"Cannot tell which value of {listed([column])} is benign; "
        f"pass {option('benign')} with one of {shown}."
    )


def _sides(rule: LabelRule, column: str, values: Sequence[str | None]) -> list[bool | None]:
    """For each value: True for an attack, False for benign, None for no label."""
    keys = [label_key(value) for value in values]
    if (count := len(set(keys) - _UNLABELLED)) > MAX_CLASSES:
        raise InputError(
            f"{listed([column])} has {count:,} values, and the limit is {MAX_CLASSES} classes; "
            f"group them, or name another column with {option('label')}."
        )
    benign = _benign_keys(rule, column, set(keys))
    return [False if key in benign else None if key in _UNLABELLED else True for key in keys]


def _on_both_sides(keys: Sequence[str], sides: Sequence[bool | None]) -> set[str]:
    """The keys that are on benign rows and on attacks too."""
    pairs = set(zip(keys, sides, strict=True))
    return {key for key in keys if (key, False) in pairs and (key, True) in pairs}


def _cuts_across(values: Sequence[str | None], sides: Sequence[bool | None]) -> bool:
    """Whether it has several values, and one of them is both on benign rows and on attacks."""
    keys = [label_key(value) for value in values]
    return len(set(keys) - _UNLABELLED) > 1 and bool(_on_both_sides(keys, sides) - _UNLABELLED)


def _choose_label(
    rule: LabelRule, cells: Mapping[str, list[str | None]]
) -> tuple[str, list[bool | None]]:
    if rule.is_doubtful and not all(
        is_unlabelled_word(v) for c in rule.candidates for v in cells[c]
    ):
        raise InputError(
            f"No column is clearly the label, but it could be {listed(rule.candidates)}; choose "
            f"one with {option('label')}, or list them under 'ignore' in a profile."
        )
    readings, problems = {}, []
    for column in rule.candidates:
        try:
            readings[column] = _sides(rule, column, cells[column])
        except InputError as problem:
            problems.append(problem)
    if not readings and len(problems) == 1:
        raise problems[0]
    rows = zip(*readings.values(), strict=True)
    unread = [cells[name] for name in rule.candidates if name not in readings]
    if (
        not readings
        or any(len(set(sides) - {None}) > 1 for sides in rows)
        or any(_cuts_across(values, sides) for values in unread for sides in readings.values())
    ):
        raise InputError(
            f"The label could be any of {listed(rule.candidates)}; "
            f"choose one with {option('label')}"
            + ("." if readings else f", and name its benign value with {option('benign')}.")
        )
    column = min(readings, key=lambda name: (readings[name].count(None), len(set(cells[name]))))
    return column, readings[column]


def _class_keys(values: Sequence[str | None], sides: Sequence[bool | None]) -> list[str | None]:
    """Each value's key, or None where it is missing or is used for both benign and attack."""
    keys = [label_key(value) for value in values]
    unusable = {*MISSING, *_on_both_sides(keys, sides)}
    return [None if key in unusable else key for key in keys]


def _resolve(rule: LabelRule, cells: dict[str, list[str | None]], counts: list[int]) -> Labelling:
    label, sides = _choose_label(rule, cells)
    refinements = {name: _class_keys(cells[name], sides) for name in rule.columns}
    variety = {name: len(set(keys) - {None}) for name, keys in refinements.items()}
    usable = [name for name in (*rule.class_columns, *rule.candidates) if variety[name] > 0]
    usable = [name for name in usable if variety[name] <= MAX_CLASSES]
    finer = [name for name in usable if name != label and variety[name] >= variety[label] - 1]
    for name in (name for name in rule.class_columns if variety[name] > MAX_CLASSES):
        log.warning(
            f"{listed([name])} has {variety[name]:,} values, and the limit is {MAX_CLASSES} "
            "classes, so it does not name the classes."
        )
    class_column = finer[0] if finer else label

    spellings: dict[tuple[bool, str], Counter[str]] = {}
    identities: list[tuple[bool, str] | None] = []
    for index, side in enumerate(sides):
        source = class_column if refinements[class_column][index] else label
        identities.append(None if side is None else (side, label_key(cells[source][index])))
        if identity := identities[-1]:
            spellings.setdefault(identity, Counter())[cells[source][index] or ""] += counts[index]
    order = sorted(spellings)
    names = tuple(max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in order)
    benign = {value or "" for value, side in zip(cells[label], sides, strict=True) if side is False}
    return Labelling(
        column=label,
        class_column=class_column,
        benign_values=tuple(sorted(benign)),
        classes=Classes(names, sum(not attack for attack, _ in order)),
        class_of=np.array([order.index(key) if key else NO_CLASS for key in identities], np.int32),
    )
