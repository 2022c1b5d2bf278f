"""A run, and its prompts, in the form that TransformerLens takes."""

from pathlib import Path
from typing import Any

import torch

from evtype.errors import EvtypeError, explained
from evtype.evidence import Condition, under
from evtype.lm.plain import PlainPrompts, plain_prompts
from evtype.runs.shipped import MODEL, RunLike
from evtype.workflows.run import open_reading_run
from evtype.worlds import Source


@explained()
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


@explained()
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
