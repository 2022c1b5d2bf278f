"""Prompts of one query each, as tools that know nothing of trees take them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.evidence import Evidence, Queries
from evtype.formats.format import Format
from evtype.formats.layout import Layout


@dataclass(frozen=True)
class PlainPrompts:
    """Ordinary prompts of one query each: context by context, and within each, query by query."""

    tokens: Int[Tensor, "prompt pos"]
    value: Float[np.ndarray, " prompt"]  # What each sets its cause to.
    layout: Layout
    decode: Callable[[list[int]], str]

    def text(self, prompt: int) -> str:
        """Without `<bos>`, which every tokenizer adds."""
        return self.decode(self.tokens[prompt, self.mask("all")[prompt]].tolist())

    def mask(self, rows: str) -> Bool[Tensor, "prompt pos"]:
        return torch.tensor(self.layout.select(rows))

    def rows(self, rows: str) -> Int[Tensor, "prompt chosen"]:
        """The positions of a row set in each prompt."""
        mask = self.mask(rows)
        if len(mask.sum(1).unique()) > 1:
            raise EvtypeError(f"Prompts have different numbers of {rows!r} tokens; use `mask`.")
        return mask.nonzero()[:, 1].reshape(len(mask), -1)


def plain_prompts(evidence: Evidence, queries: Queries, form: Format) -> PlainPrompts:
    each, single = queries.one_by_one(evidence)
    written = form.prompts(each, single)
    tokens, layout = torch.from_numpy(written.tokens), form.layout(each, single, written.tree)
    return PlainPrompts(tokens, single.value[:, 0], layout, lambda ids: form.decode(ids[1:]))
