"""Checks of the numbers and lists that the patching commands take."""

from collections.abc import Sized
from numbers import Integral, Real
from typing import Any

from evtype.errors import EvtypeError
from evtype.settings import as_list

MAX_SITES, MAX_SEED = 500_000, 2**32 - 1


def is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_between(value: Any, least: float, most: float) -> bool:
    return isinstance(value, Real) and bool(least <= value <= most)  # type: ignore[operator]


def require_whole(option: str, value: Any, least: int, most: int) -> None:
    if not (is_whole(value) and is_between(value, least, most)):
        raise EvtypeError(
            f"{option} is {value!r:.40}; give a whole number from {least} to {most:,}."
        )


def listed(given: Any) -> list[Any]:
    """`as_list`, which first refuses a range that is too long to be spelled out."""
    if isinstance(given, Sized) and not isinstance(given, str) and len(given) > MAX_SITES:
        raise EvtypeError(f"An option lists over {MAX_SITES:,} values; choose fewer.")
    return as_list(given)
