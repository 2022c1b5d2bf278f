"""Read statements about ancestry, written by column name, into a matrix.

age -> income             age is upstream of income; chains and lists will do: a, b -> c -> d
income -/-> age           income is not upstream of age
order: birth < job, town  earlier in time, so nothing later is upstream of it
no confounding beyond these covariates
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, pairwise, product
from pathlib import Path
from typing import Literal

import numpy as np
import scipy

from evtype.effects.partial_graph.ancestry import CAUSE, OUTCOME, Matrix, closed, reachable
from evtype.effects.tables.names import no_column, spelled
from evtype.errors import EvtypeError
from evtype.files import is_file, read_text
from evtype.settings import as_list

MAX_CHARACTERS, MAX_LINE, MAX_PAIRS, MAX_NAMES = 1_000_000, 10_000, 200_000, 500
StatementKind = Literal["upstream", "not_upstream", "earlier"]
Fact = tuple[StatementKind, int, int]  # With the numbers of two columns.
ARROWS: dict[str, StatementKind] = {"->": "upstream", "-/->": "not_upstream", "<": "earlier"}
SPELLINGS = {"→": "->", "-->": "->", "↛": "-/->", "-/>": "-/->", "–>": "->", "—>": "->"}
UNCONFOUNDED = re.compile(r"(?:no confounding|unconfounded)(?: (?:beyond|given):? (.+?))?\.?")
EVERY_COVARIATE = re.compile(r"(these|the|all)( covariates)?|covariates")


def knowledge_text(given: str | Sequence[str] | Path) -> str:
    """Statements as they are, or from the file of that name."""
    if not isinstance(given, str | Path):
        return "\n".join(map(str, as_list(given)))
    if isinstance(given, str) and not os.path.isfile(given):  # noqa: PTH113 (Path raises on long text.)
        return given
    if not is_file(given) or Path(given).stat().st_size > MAX_CHARACTERS:
        raise EvtypeError(f"{given} is not a file under 1 MB; give a text file of statements.")
    return read_text(Path(given))


def read_knowledge(text: str, names: Sequence[str]) -> Matrix:
    """`names` are the treatment, the outcome and the covariates. What is not said stays unknown."""
    if len(text) > MAX_CHARACTERS:
        raise EvtypeError(f"The knowledge is over {MAX_CHARACTERS:,} characters long; shorten it.")
    if len(names) > MAX_NAMES:
        raise EvtypeError(
            f"The table is too wide: it has {len(names):,} columns, and knowledge is taken for at "
            f"most {MAX_NAMES}. Choose fewer covariates, or another method."
        )
    facts: dict[Fact, str] = {}  # With the line that first states each.
    known = {spelled(name): number for number, name in enumerate(names)}
    group, pairs = partial(_group, names, known | {n: at for at, n in enumerate(names)}), count(1)
    for number, line in enumerate(text.splitlines(), 1):
        said = " ".join(re.sub(r"(^|\s)#.*", "", line).split())
        try:
            if len(said) > MAX_LINE:
                raise EvtypeError(f"it is over {MAX_LINE:,} characters long; break it up.")
            for found in _facts(said, len(names), group) if said else ():
                if next(pairs) > MAX_PAIRS:
                    raise EvtypeError(f"that makes over {MAX_PAIRS:,} pairs; say each only once.")
                facts.setdefault(found, f"line {number}, {said[:80]!r}")
        except EvtypeError as error:
            place = f"In line {number} of the knowledge, {said[:80]!r}"
            raise EvtypeError(f"{place}: {error}") from None

    relations = {kind: np.zeros((len(names), len(names)), dtype=bool) for kind in ARROWS.values()}
    for kind, first, second in facts:
        relations[kind][first, second] = True
    upstream = relations["upstream"]
    precedes = upstream | relations["earlier"]  # A cause comes before its effect.
    reach = {"upstream": reachable(upstream), "earlier": reachable(precedes)}
    for (kind, a, b), line in facts.items():
        if kind == "not_upstream" and reach["upstream"][a, b]:
            why = f"{names[a]} would both be and not be upstream of {names[b]}"
            raise _conflict(why, [line, *_path(facts, upstream, a, b)])
        if kind != "not_upstream" and reach["earlier"][b, a]:
            why = f"{names[a]} would come before itself"
            raise _conflict(why, [line, *_path(facts, precedes, b, a)])
    return closed(upstream, relations["not_upstream"] | reach["earlier"].T)


def _facts(said: str, n_names: int, group: Callable[[str], list[int]]) -> Iterator[Fact]:
    if match := UNCONFOUNDED.fullmatch(said.lower()):
        is_all = not match[1] or EVERY_COVARIATE.fullmatch(match[1])
        covariates = range(2, n_names) if is_all else group(match[1])
        yield "upstream", CAUSE, OUTCOME
        yield from (("upstream", a, b) for a, b in product(covariates, (CAUSE, OUTCOME)))
        return
    for other, usual in SPELLINGS.items():
        said = said.replace(other, usual)
    ordered = re.fullmatch(r"(?i)(?:time order|order|time) ?:(.*)", said)
    parts = _split_at_arrows(ordered[1] if ordered else said)
    if ordered and len(parts) == 1:
        yield from (("earlier", a, b) for a, b in pairwise(group(parts[0])))
    elif len(parts) == 1:
        raise EvtypeError(
            "it is not a statement. Write one on each line: 'a -> b', 'a -/-> b', 'order: a < b' "
            "or 'no confounding beyond these covariates'."
        )
    for left, arrow, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        for a, b in product(group(left), group(right)):
            yield ("upstream", b, a) if arrow == "<-" else (ARROWS[arrow], a, b)


def _split_at_arrows(said: str) -> list[str]:
    """Names and arrows in turn. Quoted names are kept whole, whatever they hold."""
    parts = [""]
    for piece in re.split(r'("[^"]*"|-/->|->|<-|<)', said):
        if piece in (*ARROWS, "<-"):
            parts += [piece, ""]
        else:
            parts[-1] += piece
    return parts


def _group(names: Sequence[str], known: dict[str, int], text: str) -> list[int]:
    listed = [text] if spelled(text) in known else re.findall(r'\s*"[^"]*"|[^,]+', text)
    found = []
    for name in (each.strip().strip('"') for each in listed if each.strip()):
        if name not in known and spelled(name) not in known:
            fault = str(no_column(name[:80], names))
            raise EvtypeError(fault.replace("The table has no", "the fit uses no"))
        found.append(known[name if name in known else spelled(name)])
    if not found:
        raise EvtypeError("a name is missing; put one on each side of the arrow.")
    return list(dict.fromkeys(found))


def _path(facts: dict[Fact, str], edges: np.ndarray, start: int, end: int) -> list[str]:
    _, previous = scipy.sparse.csgraph.breadth_first_order(edges, start)
    path = []
    while end != start:
        step = (int(previous[end]), end)
        path.append(facts.get(("upstream", *step)) or facts["earlier", *step])
        end = step[0]
    return path[::-1]


def _conflict(why: str, lines: list[str]) -> EvtypeError:
    statements = "; ".join(dict.fromkeys(lines))
    return EvtypeError(f"The knowledge contradicts itself, since {why}. Drop one of: {statements}.")
