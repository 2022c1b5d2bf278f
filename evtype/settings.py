"""Frozen settings that check themselves, and the TOML files that they come from."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from evtype.errors import EvtypeError, explained, quoted
from evtype.files import is_file

# Parsing a dotted key takes time that grows with the square of its length.
MAX_FILE_BYTES, MAX_LINE_BYTES = 1_000_000, 10_000

# In place of those of pydantic's messages that speak of Python's types.
RULES = {
    "missing": "the list has too few entries",
    "too_short": "the list needs {min_length} or more entries",
    "too_long": "the list may have at most {max_length} entries",
    "tuple_type": "it must be a list, as in [1, 2]",
    **dict.fromkeys(["dict_type", "model_type"], "it must be a table of names and values"),
}

T = TypeVar("T")
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
# Lets a file say `rho = 0.9` as well as `rho = [0.3, 0.9]`.
OneOrMore = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,)),
    Field(min_length=1),
]


class Settings(BaseModel):
    """Base of every group of settings. Derive variants with `replace`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    if not TYPE_CHECKING:

        def __init__(self, /, **given: Any) -> None:
            with _described():
                super().__init__(**given)

        # Without this mark pydantic would call it for each nested section too.
        __init__.__pydantic_base_init__ = True

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields = cls.model_fields
        for key in (key for key in given if key not in fields):
            close = difflib.get_close_matches(str(key).lower(), fields, n=1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            raise ValueError(
                f"Unknown setting {quoted(key)}. {hint}Valid here: {', '.join(fields)}."
            )
        return {key: _spelled(v, _words(fields[key].annotation)) for key, v in given.items()}

    @classmethod
    def parse(cls, given: Mapping[str, Any], source: object = None) -> Self:
        """Build from the plain data `given`. An error names `source`, such as the data's file.

        Example:
            evtype.Family.parse({"kind": "agreeing"}, "my.toml")
        """
        with _described(source):
            return cls.model_validate(given)

    def replace(self, **changes: Any) -> Self:
        """A checked copy, in which the fields named in `changes` have new values.

        Example:
            evtype.Battery().replace(n_worlds=50)
        """
        return self.parse({**dict(self), **changes})


def _words(annotation: Any) -> set[str]:
    """The words that a type's literals allow."""
    if get_origin(annotation) is Literal:
        return {word for word in get_args(annotation) if isinstance(word, str)}
    return set().union(*map(_words, get_args(annotation)))


def _spelled(value: Any, words: set[str]) -> Any:
    """Such a word may be typed in any letter case."""
    if isinstance(value, str) and value.strip().lower() in words:
        return value.strip().lower()
    return [_spelled(item, words) for item in value] if words and isinstance(value, list) else value


@contextmanager
def _described(source: object = None) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise EvtypeError((f"{source}: " if source else "") + _explain(error)) from None


def _explain(error: ValidationError) -> str:
    fault = error.errors()[0]
    path = fault["loc"][:-2] if "[key]" in fault["loc"] else fault["loc"]
    place = ".".join(part for part in path if isinstance(part, str) and part.isidentifier())
    if fault["type"] == "value_error":
        return (f"In [{place}]: " if place else "") + str(fault["ctx"]["error"])
    if fault["type"] == "missing" and isinstance(fault["loc"][-1], str):
        return f"The setting {place} is missing; add it."
    rule = RULES.get(fault["type"], "").format(**fault.get("ctx", {}))
    rule = rule or fault["msg"].replace("Input should", "it must").split(", unable to")[0]
    return f"{place} = {quoted(fault['input'])} is not allowed: {rule}."


def ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"The range {list(bounds)} runs backwards; put the smaller number first.")
    return bounds


def as_list(given: Any) -> list[Any]:
    """One value as a list of it; a word is one value. None is no value."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def choices(literal: Any) -> tuple[Any, ...]:
    """The values that a `Literal[...]` type allows."""
    return get_args(literal)


@explained()
def read_toml(path: str | Path) -> dict[str, Any]:
    path = Path(path)
    if not is_file(path):
        raise EvtypeError(f"There is no file {path}; give the path of a TOML file.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise EvtypeError(f"{path} is over {MAX_FILE_BYTES:,} bytes; give a TOML file of settings.")
    if max(map(len, path.read_bytes().splitlines()), default=0) > MAX_LINE_BYTES:
        raise EvtypeError(f"{path} has a line of over {MAX_LINE_BYTES:,} bytes; break it up.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise EvtypeError(f"{path} is not TOML in UTF-8 ({error}); mend it there.") from None


def nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """`{"model.width": 8}` becomes `{"model": {"width": 8}}`."""
    nested: dict[str, Any] = {}
    for key, value in dotted.items():
        *sections, name = key.split(".")
        table = nested
        for section in sections:
            inner = table.get(section, {})
            if isinstance(inner, Settings):
                raise EvtypeError(
                    f"{section} is given as an object, so give {key} to that object, as in "
                    f"{type(inner).__name__}({name}={quoted(value)})."
                )
            if not isinstance(inner, Mapping):
                raise EvtypeError(f"{key} is inside {section}, which is also set whole; drop one.")
            table[section] = dict(inner)
            table = table[section]
        if name in table:
            raise EvtypeError(f"{key} is set twice, once whole and once inside; give it once.")
        table[name] = value
    return nested


def flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `nest`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat
