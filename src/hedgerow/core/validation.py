"""The pydantic base of settings, manifests, results and state, and errors that name the field."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_serializer

from hedgerow.core.errors import InputError, listed, naming_read_errors

MAX_TOML_BYTES = 2**20

Positive = Annotated[float, Field(gt=0)]
Loaded = TypeVar("Loaded", bound=BaseModel)


class StrictModel(BaseModel):
    """A frozen value that refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


class SparseModel(StrictModel):
    """An optional field that is None is left out of its JSON. A required one is written as null."""

    @model_serializer(mode="wrap")
    def _without_absent(self, serialise: Any) -> Any:
        optional = {name for name, one in type(self).model_fields.items() if one.default is None}
        pairs = serialise(self).items()
        return {key: value for key, value in pairs if value is not None or key not in optional}


def first_problem(error: ValidationError) -> str:
    """Such as "at 'booster.trees': Input should be greater than 0"."""
    first = error.errors()[0]
    cause = first["msg"].removeprefix("Value error, ").rstrip(".")
    place = ".".join(map(str, first["loc"]))
    return f"at {listed([place])}: {cause}" if place else cause


def validated(model: type[Loaded], data: object, what: str) -> Loaded:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{what} is not valid {first_problem(error)}.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with naming_read_errors(path):
            if path.stat().st_size > MAX_TOML_BYTES:
                raise InputError(f"{path.name} is over {MAX_TOML_BYTES:,} bytes, the limit.")
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid TOML: {error}.") from None
