"""Training throughput against a stock transformers Llama, on the very same batches.

The peer gets our shared-context batches through a 4D mask, and computes logits at answer rows only.
In each precision it is tried with each attention, and the faster one is then compiled as well.
Batches are made beforehand for everyone, and the time that ours take to make is given as a share
of a step. bfloat16 is left out where the hardware would only emulate it.
"""

import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import typer
from torch.utils.flop_counter import FlopCounterMode

from evtype.experiment.configure import configure
from evtype.experiment.trainer import new_trainer
from evtype.training.layers import frozen_linear
from evtype.training.loop import fit
from evtype.training.machine import Team, pick_device, pick_dtype
from experiments.benchmarks.stock import stock_llama, train_step
from experiments.benchmarks.timing import precisions, race, save, table_for

# One size of world for each preset, and how many steps make a round.
SHAPES = {"default": (5, 20), "paper_small": (5, 20), "mid": (7, 4), "paper": (8, 1)}


def ours(config, batches, device, compiled):
    trainer = new_trainer(config, device, compiled)
    task = replace(trainer.task, batch_at=batches.__getitem__)

    def steps():
        trainer.state.step = 0
        fit(trainer.state, task, config.training, Team(device), trainer.dtype)

    return steps


def stock(config, batches, device, dtype=torch.float32, attention=None, compiled=False):
    model = stock_llama(config.model, attn_implementation=attention).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    forward = torch.compile(model, dynamic=False) if compiled else model

    def steps():
        for batch in batches:
            train_step(forward, optimizer, batch, dtype, config.training.clip)

    return steps


def operations(config, batches):
    """The floating-point operations in the matrix products that our uncompiled steps really do."""
    if torch.cuda.is_available():
        return {}
    products = {torch.ops.mkldnn._linear_pointwise: lambda x, w, *_, **__: 2 * x.numel() * w[0]}
    with FlopCounterMode(display=False, custom_mapping=products) as counter:
        ours(config, batches, torch.device("cpu"), compiled=False)()
    return {"evtype": counter.get_total_flops()}


def peak_rate(device, dtype, side=2048):
    """Operations a second in the fastest large matrix product."""
    square = torch.randn(side, side, device=device, dtype=dtype)
    products = {each: partial(each, square, square) for each in (torch.matmul, frozen_linear)}
    return 2 * side**3 / min(min(race(products, rounds=1).values()) for _ in range(5))


def compare(preset, precision, device):
    variables, n_steps = SHAPES[preset]
    whole_run = configure(preset, settings={"training.precision": precision})
    changes = {"worlds.variables": variables, "test_worlds.variables": variables, "curriculum": []}
    changes["training.precision"] = precision
    changes["training.steps"] = n_steps if device.type == "cpu" else 200
    if device.type == "cpu" and preset == "paper":
        changes["training.batch"] = 8  # A whole batch takes many seconds, at the same rate.
    config, dtype = configure(preset, settings=changes), pick_dtype(precision, device)
    batch_at = new_trainer(config, device, compiled=False).task.batch_at
    batches = [batch_at(step) for step in range(config.training.steps)]

    contenders = {each: stock(config, batches, device, dtype, each) for each in ("sdpa", "eager")}
    race(contenders, rounds=1)
    first = race(contenders, rounds=1)
    attention = min(first, key=first.get)
    contenders = {f"stock {each}": steps for each, steps in contenders.items()}
    contenders[f"stock {attention} compiled"] = stock(
        config, batches, device, dtype, attention, True
    )
    contenders["evtype"] = ours(config, batches, device, compiled=False)
    contenders["evtype compiled"] = ours(config, batches, device, compiled=True)
    race(contenders, rounds=1)
    contenders["batches"] = lambda: [batch_at(step) for step in range(len(batches))]
    seconds = race(contenders, rounds=3 if preset == "paper" else 7)
    making = seconds.pop("batches")

    best = min(time for label, time in seconds.items() if label.startswith("stock"))
    by_default = "evtype compiled" if whole_run.should_compile(device) else "evtype"
    work, peak = operations(config, batches), peak_rate(device, dtype)
    return [
        {
            "preset": preset,
            "precision": precision,
            "threads": torch.get_num_threads(),
            "trainer": label,
            "is_default": label in (by_default, "stock sdpa"),
            "tokens_per_second": round(sum(batch.n_tokens for batch in batches) / time),
            "times_stock_default": seconds["stock sdpa"] / time,
            "times_stock_best": best / time,
            "batch_share": making / (making + time) if label.startswith("evtype") else None,
            "peak_gflops": peak / 1e9,
            "share_of_peak": work[label] / time / peak if label in work else None,
        }
        for label, time in seconds.items()
    ]


def main(
    presets: str = "default,paper_small,mid",
    device: str = "cpu",
    out: Path | None = None,
):
    rows, cores, where = [], torch.get_num_threads(), pick_device(device)
    for preset, precision in itertools.product(presets.split(","), precisions(where)):
        # The demo and sweeps give each small run one core.
        for threads in {1, cores} if preset == "default" and device == "cpu" else [cores]:
            torch.set_num_threads(threads)
            torch.compiler.reset()
            rows += compare(preset, precision, where)
    save(rows, out or table_for("training_speed"), device)


if __name__ == "__main__":
    typer.run(main)
