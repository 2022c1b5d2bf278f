"""A user's pairs as tokens: checked before any work, with row sets, and as trees."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from evtype.errors import EvtypeError
from evtype.formats.tree import Tree, ancestry
from evtype.models.text import Tokenizer

ROW_SETS = ("all", "prompt", "last", "changed", "answer", "bos")
INDEX = re.compile(r"-?[0-9]{1,7}")
SPAN = re.compile(r"(.*?)(?::([1-9][0-9]{0,3}|all))?(:end)?")
CHARACTERS_PER_TOKEN = 200  # No tokenizer packs more, so a longer text need not be tokenised.
TOKENS_SHOWN = 60


@dataclass(frozen=True)
class Pair:
    number: int
    texts: dict[str, str]
    clean: Int[np.ndarray, " pos"]
    corrupt: Int[np.ndarray, " pos"]
    spans: Int[np.ndarray, "pos 2"]  # The characters of each token of the clean prompt.
    n_added: int
    answer: Sequence[int]
    foil: Sequence[int]

    @property
    def branches(self) -> list[int]:
        """The answer's and the foil's tokens that are fed back, to predict the rest of them."""
        return [*self.answer[:-1], *self.foil[:-1]]

    @property
    def form(self) -> tuple[int, int, int]:
        """Pairs of one form share a tree, so that nothing is ever padded."""
        return len(self.clean), max(len(self.answer), 1), max(len(self.foil), 1)

    def select(self, rows: str) -> Bool[np.ndarray, " pos"]:
        """Terms joined by `.` must all hold, and `+` joins sets: `subject+last`."""
        sets = ([self._term(t.strip().lower()) for t in s.split(".")] for s in rows.split("+"))
        with naming(self.number, self.texts):
            return reduce(np.logical_or, (reduce(np.logical_and, terms) for terms in sets))

    def slots(self, rows: str) -> Int[np.ndarray, " pos"]:
        """Lines a row set up between pairs: 1 at its last token, 2 before that, and so on.

        The first token of a prompt is unlike any other, and has the slot 0. An answer's have 1.
        """
        chosen = self.select(rows)[: len(self.clean)]
        from_end = chosen[::-1].cumsum()[::-1] * chosen
        return np.array([0, *from_end[1:], *[1] * len(self.branches)])

    def filling(self, rows: str, n_slots: int) -> Int[np.ndarray, " slot"]:
        """The position that stands for each slot. A shorter row set repeats its earliest token."""
        chosen = self.select(rows)[: len(self.clean)].nonzero()[0]
        chosen = chosen if len(chosen) else np.array([len(self.clean) - 1])
        later = chosen[chosen > 0] if chosen[-1] else chosen
        return np.array([chosen[0], *later[::-1].take(range(n_slots - 1), mode="clip")])

    def _term(self, name: str) -> Bool[np.ndarray, " pos"]:
        length = len(self.clean)
        at = np.arange(length + len(self.branches))
        if INDEX.fullmatch(name):
            return (at == int(name) + length * (int(name) < 0)) & (at < length)
        if name not in ROW_SETS:
            return np.isin(at, self._span(name))
        changed = np.isin(at, (self.clean != self.corrupt).nonzero()[0])
        masks = at >= 0, at < length, at == length - 1, changed, at >= length, at < self.n_added
        return masks[ROW_SETS.index(name)]

    def _span(self, term: str) -> Int[np.ndarray, " pos"]:
        name, which, end = found.groups() if (found := SPAN.fullmatch(term)) else (term, "", "")
        if name not in self.texts:
            columns = [
                each for each in self.texts if each not in ("clean", "corrupt", "foil", *ROW_SETS)
            ]
            raise UnknownRows(
                f"Unknown rows {term!r:.80}; give a token's index, or choose from: "
                f"{', '.join([*ROW_SETS, *columns])[:300]}. For a span of the text, add a column "
                "of that name to the pairs."
            )
        span, text = self.texts[name].strip(), self.texts["clean"]
        # As a whole word if it is one: "Ann" in "Ann met Anna" is there once.
        patterns = rf"(?<!\w){re.escape(span)}(?!\w)", re.escape(span)
        places = next(
            filter(None, ([m.span() for m in re.finditer(p, text)] for p in patterns)), []
        )
        if not span or not places:
            raise EvtypeError(
                f"its {name}, {span[:80]!r}, is not in its clean prompt; correct one of the two"
            )
        if (which is None and len(places) > 1) or (
            which and which != "all" and int(which) > len(places)
        ):
            raise EvtypeError(
                f"its {name}, {span[:80]!r}, is in its clean prompt {len(places)} time(s); say "
                f"which with the rows {name}:1 to {name}:{len(places)}, or {name}:all"
            )
        chosen = places if which in (None, "all") else [places[int(which) - 1]]
        tokens = [((self.spans[:, 0] < b) & (self.spans[:, 1] > a)).nonzero()[0] for a, b in chosen]
        return np.concatenate([each[-1:] if end else each for each in tokens])


class UnknownRows(EvtypeError):
    """This is no one pair's fault."""


@contextmanager
def naming(number: int, texts: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except UnknownRows:
        raise
    except EvtypeError as error:
        opening = texts["clean"][:40] + "…" * (len(texts["clean"]) > 40)
        raise EvtypeError(f"Pair {number} ({opening!r}): {str(error).rstrip('.')}.") from None


@dataclass(frozen=True)
class PairLayout:
    pairs: Sequence[Pair]

    def select(self, rows: str) -> Bool[np.ndarray, "context pos"]:
        return np.stack([pair.select(rows) for pair in self.pairs])

    def __getitem__(self, at: Any) -> PairLayout:
        return PairLayout(self.pairs[at])


def tokenize(
    table: pd.DataFrame, tokenizer: Tokenizer, room: int, endings: Sequence[str]
) -> list[Pair]:
    """`endings` says which of the answer and the foil the metric reads."""
    pairs = []
    for number, texts in enumerate(table.to_dict("records")):
        with naming(number, texts):
            pairs.append(_pair(number, texts, tokenizer, room, endings))
    return pairs


def _pair(
    number: int, texts: dict[str, str], tokenizer: Tokenizer, room: int, endings: Sequence[str]
) -> Pair:
    too_long = f"the model's context holds {room:,}; shorten it, or use another model"
    for name in ("clean", "corrupt", *endings):
        if len(texts[name]) > CHARACTERS_PER_TOKEN * room:
            raise EvtypeError(f"its {name} text has far more tokens than {too_long}")
        if not texts[name]:
            raise EvtypeError(f"its {name} is empty; fill it in, or leave the pair out")
    clean, corrupt = (tokenizer.encode(texts[name]) for name in ("clean", "corrupt"))
    if len(clean.ids) != len(corrupt.ids):
        start = next(
            (n for n, (a, b) in enumerate(zip(clean.ids, corrupt.ids, strict=False)) if a != b), 0
        )
        start = max(0, min(start - 10, len(clean.ids) - TOKENS_SHOWN))
        shown = [_shown(each.ids, start, tokenizer) for each in (clean, corrupt)]
        raise EvtypeError(
            f"its clean prompt has {len(clean.ids)} tokens and its corrupt one {len(corrupt.ids)}, "
            f"so their positions do not line up.\n  clean:   {shown[0]}\n  corrupt: {shown[1]}\n"
            "Choose words that take equally many tokens"
        )
    ids = {name: tokenizer.following(texts["clean"], clean.ids, texts[name]) for name in endings}
    for name, found in {"clean": clean.ids[clean.n_added :], **ids}.items():
        if not found:
            raise EvtypeError(f"its {name} has no tokens; fill it in, or leave the pair out")
    if len(ids) > 1 and ids["answer"] == ids["foil"]:
        raise EvtypeError(f"its answer and foil are both {texts['answer']!r}; make them differ")
    if (length := len(clean.ids) + max(map(len, ids.values()), default=1) - 1) > room:
        raise EvtypeError(f"it takes {length:,} tokens, but {too_long}")
    arrays = (np.array(each, np.int32) for each in (clean.ids, corrupt.ids, clean.spans))
    return Pair(number, texts, *arrays, clean.n_added, ids.get("answer", []), ids.get("foil", []))  # type: ignore[call-arg, arg-type]


def _shown(ids: list[int], start: int, tokenizer: Tokenizer) -> str:
    tokens = " ".join(repr(tokenizer.token(each)) for each in ids[start : start + TOKENS_SHOWN])
    return "… " * (start > 0) + tokens + " …" * (len(ids) > start + TOKENS_SHOWN)


@lru_cache(maxsize=4)
def pair_tree(length: int, n_answer: int, n_foil: int) -> Tree:
    """The prompt, then a branch for the answer's earlier tokens and one for the foil's."""
    parents, branch = list(range(-1, length - 1)), [-1] * length
    for number, n_tokens in enumerate([n_answer - 1, n_foil - 1]):
        parents += [length - 1, *range(len(parents), len(parents) + n_tokens)][:n_tokens]
        branch += [number] * n_tokens
    sees, answers = ancestry(parents), np.arange(length - 1, len(parents))
    return Tree(np.array(parents), sees.sum(1) - 1, sees, np.array(branch), answers)
