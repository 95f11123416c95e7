"""The building blocks of the study file's sections."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema, model_validator
from pydantic_core import core_schema

from haspi_assets.errors import suggestion


def slug(name: str) -> str:
    """The name in the characters that Dagster allows."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _valid_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,79}", name):
        raise ValueError(f"{name!r} is no valid name: use up to 80 ASCII letters, digits, '_', '-' and '.'")
    return name


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def one_of(word: str, choices: Iterable[str], kind: str) -> None:
    if word not in (known := list(choices)):
        raise ValueError(f"there is no {kind} {word!r}. {suggestion(word, known)}")


def choice_of(registry: Collection[str], kind: str) -> Any:
    """For Annotated: a string that is one of the registry's names."""

    def known(name: str) -> str:
        one_of(name, registry, kind)
        return name

    return GetPydanticSchema(
        lambda source, handler: core_schema.no_info_after_validator_function(known, handler(source)),
        lambda schema, handler: handler(schema) | {"enum": list(registry)},
    )


def unless_given() -> Any:
    """The default of a key that stays out of fingerprints until it is given, so that it makes nothing stale."""
    return Field(None, exclude_if=lambda value: value is None)


Name = Annotated[str, AfterValidator(_valid_name)]
Word = Annotated[str, Field(pattern=r"\S")]
Strings = Annotated[list[Word], BeforeValidator(listed), AfterValidator(distinct), Field(min_length=1)]
Count = Annotated[int, Field(gt=0)]


def split_reference(reference: str) -> tuple[Path, str]:
    """`mine.py:penalty` as the file and the name in it."""
    path, _, name = reference.rpartition(":")
    if not (path.endswith(".py") and name.isidentifier()):
        raise ValueError(f"{reference!r} should name a Python file and something in it, as in mine.py:name")
    return Path(path), name


def _reference(reference: str) -> str:
    split_reference(reference)
    return reference


Reference = Annotated[str, AfterValidator(_reference)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                fields = {name: field for name, field in cls.model_fields.items() if name != "base_dir"}
                sections = [name for name in fields if key in getattr(fields[name].annotation, "model_fields", ())]
                advice = f"It belongs under {' or '.join(sections)}." if sections else suggestion(str(key), fields)
                raise ValueError(f"unknown key {key!r}. {advice}")
        return values

    def fingerprinted(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
