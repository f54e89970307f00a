"""What a model's classes are among a table's. Its accuracy never decides that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.core.arrays import Bools, Floats
from hedgerow.core.errors import InputError, listed
from hedgerow.flows.labels import Classes, is_benign_word, label_key
from hedgerow.flows.values import MISSING

NAME_THEM = "name its classes, in its order, with hedgerow.OwnModel(model, classes=[...])"


def class_key(label: object) -> str:
    key = label_key(label.decode() if isinstance(label, bytes) else str(label))
    return {"false": "0", "true": "1"}.get(key, key)


def attack_sides(labels: Iterable[object], benign: Sequence[str], model: str) -> Bools:
    """Which of the labels are attacks. `benign` are the table's own words for the rest."""
    keys, known = list(map(class_key, labels)), set(map(class_key, benign))
    readings = (
        [key in known or is_benign_word(key) for key in keys],
        [key == "0" for key in keys],
        [key in MISSING for key in keys],  # as in a column that names only attacks
    )
    for is_benign in readings:
        if any(is_benign) and not all(is_benign):
            return ~np.array(is_benign)
    raise InputError(
        f"Cannot tell which of {model}'s classes ({listed(keys)}) is benign; {NAME_THEM}."
    )


@dataclass(frozen=True)
class ClassReading:
    attack: Bools  # for each of the model's outputs
    classes: Classes  # the table's, and then the attack classes that only the model has
    places: tuple[int, ...] = ()  # each output's among `classes`, if it tells attacks apart
    assumption: str | None = None

    @classmethod
    def of(
        cls, labels: Sequence[object], table: Classes, benign: Sequence[str], model: str
    ) -> "ClassReading":
        """`benign` are the values that the label column has for benign rows, where known."""
        keys, named = list(map(class_key, labels)), table.names[: table.benign]
        if len(keys) == 2:
            # Beside finer classes, which may be numbered too, 0 and 1 are the label's.
            is_coded = set(keys) == {"0", "1"} and not table.are_plain
            return cls(attack_sides(keys, [*benign, *(() if is_coded else named)], model), table)
        assumption = None
        if all(map(str.isdigit, keys)) and not all(class_key(n).isdigit() for n in named):
            if len(keys) != len(table.names):
                assumption = "Its classes are numbers, and 0 was taken to be benign."
                return cls(attack_sides(keys, (), model), table, (), assumption)
            labels = sorted(table.names)
            assumption = (
                "Its classes are numbers, and were taken to be the table's in sorted order, as "
                f"LabelEncoder numbers them: {listed(labels, 20)}."
            )
        attack = attack_sides(labels, [*named, *(() if assumption else benign)], model)
        names, places = list(table.names), []
        for label, is_attack in zip(labels, attack, strict=True):
            side = range(table.benign, len(names)) if is_attack else range(table.benign)
            same = [index for index in side if class_key(names[index]) == class_key(label)]
            if is_attack and not same:
                names.append(str(label))
            places.append(same[0] if same else len(names) - 1 if is_attack else 0)
        if not any(table.benign <= place < len(table.names) for place in places):
            return cls(attack, table)
        return cls(attack, Classes(tuple(names), table.benign), tuple(places), assumption)

    def chance_of_attack(self, probabilities: Floats) -> Floats:
        """Among many classes, the likeliest attack against the likeliest benign class.

        That is above a half exactly where the likeliest class of all is an attack.
        """
        attack = probabilities[:, self.attack].max(axis=1)
        if len(self.attack) == 2:
            return attack
        return attack / np.maximum(attack + probabilities[:, ~self.attack].max(axis=1), 1e-300)

    def by_class(self, probabilities: Floats) -> Floats:
        """(rows, classes), and below 0 for a class that the model does not have."""
        found = np.full((len(probabilities), len(self.classes.names)), -0.5)
        for place, own in zip(self.places, probabilities.T, strict=True):
            found[:, place] = np.maximum(found[:, place], own)
        return found
