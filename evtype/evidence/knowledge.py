"""Read statements about ancestry, written by column name, into a matrix.

age -> income             age is upstream of income; chains and lists will do: a, b -> c -> d
income -/-> age           income is not upstream of age
order: birth < job, town  earlier in time, so nothing later is upstream of it
no confounding beyond these covariates
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import scipy

from evtype.errors import EvtypeError
from evtype.evidence.ancestry import CAUSE, OUTCOME, Matrix, closed, reachable
from evtype.tables.sheets import no_column, read_text, spelled

MAX_CHARACTERS = 1_000_000
Kind = Literal["upstream", "not_upstream", "earlier"]
ARROWS: dict[str, Kind] = {"->": "upstream", "-/->": "not_upstream", "<": "earlier"}
SPELLINGS = {"→": "->", "-->": "->", "↛": "-/->", "-/>": "-/->", "–>": "->", "—>": "->"}
UNCONFOUNDED = re.compile(r"(?:no confounding|unconfounded)(?: (?:beyond|given):? (.+?))?\.?")
EVERY_COVARIATE = re.compile(r"(these|the|all)( covariates)?|covariates")


class Fact(NamedTuple):
    kind: Kind
    first: int
    second: int
    statement: str


def knowledge_text(given: str | Sequence[str] | Path) -> str:
    """Statements as they are, or from the file of that name."""
    if not isinstance(given, str | Path):
        return "\n".join(given)
    if isinstance(given, str) and not (len(given) < 255 and Path(given).is_file()):
        return given
    if not Path(given).is_file() or Path(given).stat().st_size > MAX_CHARACTERS:
        raise EvtypeError(f"{given} is not a file under 1 MB; give a text file of statements.")
    return read_text(Path(given))


def read_knowledge(text: str, names: Sequence[str]) -> Matrix:
    """`names` are the treatment, the outcome and the covariates. What is not said stays unknown."""
    if len(text) > MAX_CHARACTERS:
        raise EvtypeError(f"The knowledge is over {MAX_CHARACTERS:,} characters long; shorten it.")
    facts: dict[tuple[Kind, int, int], Fact] = {}
    for number, line in enumerate(text.splitlines(), 1):
        said = " ".join(re.sub(r"(^|\s)#.*", "", line).split())
        try:
            for found in _facts(said, names) if said else ():
                facts.setdefault(found, Fact(*found, f"line {number}, {said[:80]!r}"))
        except EvtypeError as error:
            raise EvtypeError(
                f"In line {number} of the knowledge, {said[:80]!r}: {error}"
            ) from None

    relations = {kind: np.zeros((len(names), len(names)), dtype=bool) for kind in ARROWS.values()}
    for kind, first, second in facts:
        relations[kind][first, second] = True
    upstream = relations["upstream"]
    precedes = upstream | relations["earlier"]  # A cause comes before its effect.
    reach = {"upstream": reachable(upstream), "earlier": reachable(precedes)}
    for fact in facts.values():
        a, b = fact.first, fact.second
        if fact.kind == "not_upstream" and reach["upstream"][a, b]:
            raise _conflict(
                f"{names[a]} would both be and not be upstream of {names[b]}",
                fact,
                _path(facts, upstream, a, b),
            )
        if fact.kind != "not_upstream" and reach["earlier"][b, a]:
            raise _conflict(
                f"{names[a]} would come before itself", fact, _path(facts, precedes, b, a)
            )
    return closed(upstream, relations["not_upstream"] | reach["earlier"].T)


def _facts(said: str, names: Sequence[str]) -> Iterator[tuple[Kind, int, int]]:
    if match := UNCONFOUNDED.fullmatch(said.lower()):
        is_all = not match[1] or EVERY_COVARIATE.fullmatch(match[1])
        covariates = range(2, len(names)) if is_all else _group(match[1], names)
        yield "upstream", CAUSE, OUTCOME
        yield from (("upstream", a, b) for a, b in product(covariates, (CAUSE, OUTCOME)))
        return
    for other, usual in SPELLINGS.items():
        said = said.replace(other, usual)
    ordered = re.fullmatch(r"(?i)(?:time order|order|time) ?:(.*)", said)
    # Quoted names are kept whole, whatever they hold.
    parts = re.split(r'(-/->|->|<-|<)(?=(?:[^"]*"[^"]*")*[^"]*$)', ordered[1] if ordered else said)
    if ordered and len(parts) == 1:
        yield from (("earlier", a, b) for a, b in pairwise(_group(parts[0], names)))
    elif len(parts) == 1:
        raise EvtypeError(
            "it is not a statement. Write one on each line: 'a -> b', 'a -/-> b', 'order: a < b' "
            "or 'no confounding beyond these covariates'."
        )
    for left, arrow, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        for a, b in product(_group(left, names), _group(right, names)):
            yield ("upstream", b, a) if arrow == "<-" else (ARROWS[arrow], a, b)


def _group(text: str, names: Sequence[str]) -> list[int]:
    known = {spelled(name): number for number, name in enumerate(names)}
    known |= {name: number for number, name in enumerate(names)}
    listed = [text] if spelled(text) in known else re.findall(r'\s*"[^"]*"|[^,]+', text)
    found = []
    for name in (each.strip().strip('"') for each in listed if each.strip()):
        if name not in known and spelled(name) not in known:
            raise EvtypeError(
                str(no_column(name[:80], names)).replace("The table has no", "the fit uses no")
            )
        found.append(known[name if name in known else spelled(name)])
    if not found:
        raise EvtypeError("a name is missing; put one on each side of the arrow.")
    return list(dict.fromkeys(found))


def _path(
    facts: dict[tuple[Kind, int, int], Fact], edges: np.ndarray, start: int, end: int
) -> list[Fact]:
    _, previous = scipy.sparse.csgraph.breadth_first_order(edges, start)
    path = []
    while end != start:
        step = (int(previous[end]), end)
        path.append(facts.get(("upstream", *step)) or facts["earlier", *step])
        end = step[0]
    return path[::-1]


def _conflict(why: str, fact: Fact, path: list[Fact]) -> EvtypeError:
    statements = "; ".join(dict.fromkeys(each.statement for each in (fact, *path)))
    return EvtypeError(f"The knowledge contradicts itself, since {why}. Drop one of: {statements}.")
