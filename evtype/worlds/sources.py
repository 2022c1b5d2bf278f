"""Where worlds come from: a family or a declared model, by name or from a TOML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Discriminator, Tag

from evtype.errors import EvtypeError, explained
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
    """Read a TOML file, or take the name of a kind; that keeps the other settings of `like`."""
    if isinstance(given, Family | Declared):
        return given
    if given in choices(Kind):
        return (like if isinstance(like, Family) else Family()).replace(kind=given)
    if not Path(given).is_file():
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
