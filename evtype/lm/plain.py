"""Prompts of one query each, as tools that know nothing of trees take them."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.evidence import Evidence, Queries
from evtype.lm.layout import Layout, lay_out
from evtype.lm.prompts import write_prompts
from evtype.lm.tokenizer import Format, decode


@dataclass(frozen=True)
class PlainPrompts:
    """Ordinary prompts of one query each: context by context, and within each, query by query."""

    tokens: Int[Tensor, "prompt pos"]
    value: Float[np.ndarray, " prompt"]  # What each sets its cause to.
    layout: Layout

    def text(self, prompt: int) -> str:
        """Without `<bos>`, which every tokenizer adds."""
        return decode(self.tokens[prompt, 1:].tolist())

    def mask(self, rows: str) -> Bool[Tensor, "prompt pos"]:
        return torch.tensor(self.layout.select(rows))

    def rows(self, rows: str) -> Int[Tensor, "prompt row"]:
        """The positions of a row set in each prompt."""
        mask = self.mask(rows)
        if len(mask.sum(1).unique()) > 1:
            raise EvtypeError(f"Prompts have different numbers of {rows!r} rows; use `mask`.")
        return mask.nonzero()[:, 1].reshape(len(mask), -1)


def plain_prompts(evidence: Evidence, queries: Queries, form: Format) -> PlainPrompts:
    each = evidence[np.arange(len(evidence)).repeat(queries.value.shape[1])]
    single = Queries(**{name: array.reshape(-1, 1) for name, array in vars(queries).items()})
    written = write_prompts(each, single, form, np.zeros((1, 1, 0), dtype=np.int64), ())
    layout = lay_out(each, single, form, written.tree)
    return PlainPrompts(torch.from_numpy(written.tokens), single.value[:, 0], layout)
