"""Scoring 200 worlds at 8 contexts each, against batched transformers on the same prompts.

The peer gets its prompts ready-made, and its fastest attention and batch size. `reading` is the
same work for us; `scoring` adds drawing the worlds, their true curves and the table.
"""

import itertools
from functools import partial

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import evtype
from evtype.models.plain import plain_prompts
from experiments.benchmarks.timing import race, save, table_for


@torch.inference_mode()
def stock(model, tokens, batch):
    logits = [model(part, logits_to_keep=1, use_cache=False).logits for part in tokens.split(batch)]
    return torch.cat(logits)[:, 0, :19].softmax(-1) @ (torch.arange(-9, 10) / 2)


def compare(arm):
    run = evtype.open_run(arm)
    reader, battery = run.reader("cpu"), run.config.battery()
    cases = list(battery.batches())
    prompts = [plain_prompts(c.evidence, c.queries, run.config.prompt) for c in cases]
    tokens = torch.cat([each.tokens for each in prompts])
    load = partial(AutoModelForCausalLM.from_pretrained, run.path / "model")
    options = itertools.product(
        [load(attn_implementation=a) for a in ("sdpa", "eager")], [40, 160, 640]
    )
    trials = race({each: partial(stock, each[0], tokens[:1280], each[1]) for each in options})
    model, batch = min(trials, key=trials.get)

    ours, theirs = (
        partial(evtype.score_readers, {arm: reader}, battery),
        partial(stock, model, tokens, batch),
    )
    grid = np.linspace(-1, 1, 5)
    difference = np.abs(
        theirs().reshape(200, 8, 5).mean(1).numpy() @ grid / (grid @ grid) - ours()["slope"]
    ).max()
    assert difference < 1e-4
    seconds = race(
        {
            "scoring": ours,
            "reading": lambda: [reader(case.evidence, case.queries) for case in cases],
            "transformers": theirs,
        },
        rounds=7,
    )
    return {
        "run": arm,
        **{f"{name}_seconds": time for name, time in seconds.items()},
        **{
            f"{n}_is_faster_by": seconds["transformers"] / seconds[n]
            for n in ("scoring", "reading")
        },
        "max_difference": difference,
    }


if __name__ == "__main__":
    save([compare(arm) for arm in ("obs_probe", "probe")], table_for("scoring_speed"))
