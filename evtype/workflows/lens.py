"""A run, and its prompts, in the form that TransformerLens takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.evidence import Condition, Evidence, Queries, under
from evtype.lm.layout import Layout, lay_out
from evtype.lm.prompts import write_prompts
from evtype.lm.tokenizer import Format, decode
from evtype.runs.shipped import MODEL, RunLike
from evtype.workflows.run import open_reading_run
from evtype.worlds import Source


def bridge(run: RunLike, device: str = "cpu") -> Any:
    """The run as a `TransformerBridge`."""
    opened = open_reading_run(run)
    folder, n_positions = opened.path / MODEL, opened.config.gpt.context
    try:
        from transformer_lens.model_bridge import TransformerBridge
    except ImportError:
        raise EvtypeError(
            "TransformerLens is missing; run `pip install transformer-lens`."
        ) from None
    return TransformerBridge.boot_transformers(
        str(folder), device=device, dtype=torch.float32, n_ctx=n_positions
    )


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


def prompts(
    run: RunLike,
    world: int = 0,
    condition: Condition = "as_trained",
    *,
    worlds: str | Path | Source | None = None,
    **battery: Any,
) -> PlainPrompts:
    """The prompts on which one test world is scored."""
    config = open_reading_run(run).config
    (case,) = config.battery(worlds, **battery).cases([world])
    return plain_prompts(under(condition, case.evidence), case.queries, config.prompt)
