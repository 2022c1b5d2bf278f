"""Where worlds come from: a family or a declared model, by name or from a TOML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Discriminator, Tag

from evtype.errors import EvtypeError, explained
from evtype.files import is_file
from evtype.settings import choices, read_toml
from evtype.worlds.declared import Declared
from evtype.worlds.draws import Domain, generator
from evtype.worlds.family import Family, Kind
from evtype.worlds.switches import Switches


def is_declared(given: Any) -> bool:
    return isinstance(given, Declared) or (isinstance(given, Mapping) and "equations" in given)


# The tags are not identifiers, which keeps them out of the places named in error messages.
Source = Annotated[
    Annotated[Family, Tag("a family")] | Annotated[Declared, Tag("a model")],
    Discriminator(lambda given: "a model" if is_declared(given) else "a family"),
]


@explained()
def load_worlds(given: str | Path | Source, like: Source | None = None) -> Source:
    """A `Family` or a `Declared` model, from a TOML file or from the name of a kind of world.

    Args:
        given: A TOML file with the fields of either class, or one of `trap`, `opposed`, `agreeing`,
            `unconfounded` and `no_effect`. A `Family` or `Declared` is returned as it is.
        like: For a kind: the family whose other settings to keep.

    Example:
        evtype.load_worlds("agreeing", like=evtype.Family(variables=4))
    """
    if isinstance(given, Family | Declared):
        return given
    if given in choices(Kind):
        return (like if isinstance(like, Family) else Family()).replace(kind=given)
    if not is_file(given):
        kinds = ", ".join(choices(Kind))
        raise EvtypeError(
            f"There are no worlds {str(given)!r}; give a TOML file or one of: {kinds}."
        )
    if not (table := read_toml(given)):
        raise EvtypeError(f'{given} has no settings; add some, such as kind = "trap".')
    return (Declared if is_declared(table) else Family).parse(table, given)


def draw_size(source: Source | Switches, domain: Domain, seed: int, index: int) -> int:
    """The number of variables in one evaluation world, or in one whole training batch."""
    if len(source.sizes) == 1:
        return source.sizes[0]
    return source.sizes[generator(domain, seed, index, "size").integers(len(source.sizes))]
