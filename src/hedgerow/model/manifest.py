"""How a part of a model is stored: as JSON that pydantic validates, naming arrays and graphs.

A part is a frozen dataclass that derives from `Stored`. Its annotations are its manifest.
"""

import io
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, ClassVar, TypeVar, cast

import numpy as np
from pydantic import (
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    TypeAdapter,
    ValidationInfo,
)

from hedgerow.core.errors import InputError, listed
from hedgerow.trees import Forest

Part = TypeVar("Part", bound="Stored")


class Stored:
    stored_as: ClassVar[str | None] = None  # its `type` in a manifest, which never changes
    __pydantic_config__: ClassVar = ConfigDict(extra="forbid", allow_inf_nan=False)


StoredTypes = Mapping[str, Callable[[], type[Stored]]]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@dataclass
class Members:
    """The files of one archive. `types` are the only classes that a manifest may name."""

    files: dict[str, bytes] = field(default_factory=dict)
    types: StoredTypes = field(default_factory=dict)

    def add(self, content: bytes, suffix: str) -> str:
        name = f"{len(self.files)}.{suffix}"
        self.files[name] = content
        return name

    def content(self, name: object) -> bytes:
        if not isinstance(name, str) or name not in self.files:
            raise ValueError(f"the file has no member {listed([name])}")
        return self.files[name]

    def add_array(self, array: np.ndarray) -> str:
        np.save(buffer := io.BytesIO(), np.asarray(array, order="C"), allow_pickle=False)
        return self.add(buffer.getvalue(), "npy")

    def array(self, name: object) -> np.ndarray:
        stream = io.BytesIO(content := self.content(name))
        np.lib.format.read_magic(stream)
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        if dtype.kind not in "biuf":
            raise ValueError("an array does not hold numbers")
        # Read from the bytes at hand, so that a false shape cannot reserve memory.
        return np.frombuffer(content, dtype, math.prod(shape), stream.tell()).reshape(shape).copy()

    def add_forest(self, forest: Forest) -> dict[str, str]:
        return {key: self.add_array(array) for key, array in forest.to_arrays().items()}

    def forest(self, names: object) -> Forest:
        if not isinstance(names, dict):
            raise ValueError("a forest must name its arrays")
        return Forest.from_arrays({key: self.array(name) for key, name in names.items()})

    def add_part(self, part: Stored) -> dict[str, object]:
        if part.stored_as is None:
            raise InputError("Only Hedgerow's own detectors can be saved as a model file.")
        fields = _adapter(cast(Any, type(part))).dump_python(
            part, mode="json", by_alias=True, context=self
        )
        return {"type": part.stored_as, **fields}

    def part(self, manifest: object, expected: type[Part]) -> Part:
        if not isinstance(manifest, dict) or not isinstance(name := manifest.get("type"), str):
            raise ValueError("a part does not say what type it is")
        if name not in self.types:
            raise ValueError(f"{listed([name])} needs a newer Hedgerow")
        if not issubclass(kind := self.types[name](), expected):
            raise ValueError(f"{listed([name])} is out of place")
        fields = {key: value for key, value in manifest.items() if key != "type"}
        part: Part = _adapter(cast(Any, kind)).validate_python(fields, context=self)
        return part


@dataclass(frozen=True)
class InMembers:
    """Annotates a field that is kept in the archive's members, with only names in the manifest."""

    load: Callable[[Members, Any], Any]
    save: Callable[[Members, Any], Any]

    def __get_pydantic_core_schema__(self, _source: Any, handler: Any) -> Any:
        def load(value: object, info: ValidationInfo) -> Any:
            assert isinstance(info.context, Members)
            return self.load(info.context, value)

        def save(value: object, info: SerializationInfo) -> Any:
            assert isinstance(info.context, Members)
            return self.save(info.context, value)

        return handler.generate_schema(Annotated[Any, PlainValidator(load), PlainSerializer(save)])


def nested(expected: type[Stored]) -> InMembers:
    """Annotates a field that holds another part, which may be of any subclass of `expected`."""
    return InMembers(lambda members, manifest: members.part(manifest, expected), Members.add_part)


StoredArray = Annotated[np.ndarray, InMembers(Members.array, Members.add_array)]
StoredForest = Annotated[Forest, InMembers(Members.forest, Members.add_forest)]
WITHOUT_DEFAULTS = PlainSerializer(
    lambda one: one.model_dump(mode="json", by_alias=True, exclude_defaults=True)
)
