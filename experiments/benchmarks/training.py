"""Training throughput against a stock transformers Llama, on the very same batches.

The peer gets our shared-context batches through a 4D mask, computes logits at answer rows only,
and is tried in each precision and attention; the faster attention of each precision is then
compiled as well. Batches are made beforehand for everyone, and the time that ours take to make is
given as a share of a step.
"""

import itertools
from dataclasses import replace
from pathlib import Path

import torch
import typer

from evtype.evidence import SampleConfig
from evtype.experiment.configure import configure
from evtype.experiment.trainer import new_trainer
from evtype.training.loop import fit
from evtype.training.machine import Team, pick_device
from experiments import RESULTS
from experiments.benchmarks.stock import stock_llama, train_step
from experiments.benchmarks.timing import race, save

# One size of world for each preset, and how many steps make a round.
SHAPES = {"default": (5, 25), "mid": (7, 6), "paper": (8, 1)}
# Each preset's model gets a plain stream, with one cause for each world and no curriculum.
STREAMS = {
    "default": {},
    "mid": {
        "curriculum": [],
        "prompt.order": "name",
        "samples": SampleConfig(queries=12),
        "training.batch": 24,
    },
    "paper": {"prompt.order": "name"},
}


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


def compare(preset, device):
    variables, n_steps = SHAPES[preset]
    whole_run = configure(preset, settings=STREAMS[preset])
    changes = {"worlds.variables": variables, "test_worlds.variables": variables}
    changes["training.steps"] = n_steps if device.type == "cpu" else 200
    if device.type == "cpu" and preset == "paper":
        changes["training.batch"] = 16  # A whole batch takes several seconds, at the same rate.
    config = configure(preset, settings=STREAMS[preset] | changes)
    batch_at = new_trainer(config, device, compiled=False).task.batch_at
    batches = [batch_at(step) for step in range(config.training.steps)]

    def name(dtype, attention, compiled=False):
        return f"stock {str(dtype).removeprefix('torch.')} {attention}" + " compiled" * compiled

    options = list(itertools.product([torch.float32, torch.bfloat16], ["sdpa", "eager"]))
    contenders = {name(*each): stock(config, batches, device, *each) for each in options}
    race(contenders, rounds=1)
    first = race(contenders, rounds=1)
    for dtype in (torch.float32, torch.bfloat16):
        attention = min(["sdpa", "eager"], key=lambda each: first[name(dtype, each)])
        # Compiling does not close a gap of two.
        if first[name(dtype, attention)] < 2 * min(first.values()):
            contenders[name(dtype, attention, True)] = stock(
                config, batches, device, dtype, attention, True
            )
    contenders["evtype"] = ours(config, batches, device, compiled=False)
    contenders["evtype compiled"] = ours(config, batches, device, compiled=True)
    race(contenders, rounds=1)
    contenders["batches"] = lambda: [batch_at(step) for step in range(len(batches))]
    seconds = race(contenders, rounds=5 if preset == "paper" else 9)
    making = seconds.pop("batches")

    best = min(time for label, time in seconds.items() if label.startswith("stock"))
    by_default = "evtype compiled" if whole_run.should_compile(device) else "evtype"
    return [
        {
            "preset": preset,
            "threads": torch.get_num_threads(),
            "trainer": label,
            "is_default": label in (by_default, name(torch.float32, "sdpa")),
            "tokens_per_second": round(sum(batch.n_tokens for batch in batches) / time),
            "times_stock_default": seconds[name(torch.float32, "sdpa")] / time,
            "times_stock_best": best / time,
            "batch_share": making / (making + time) if label.startswith("evtype") else None,
        }
        for label, time in seconds.items()
    ]


def main(
    presets: str = "default,mid,paper",
    device: str = "cpu",
    out: Path = RESULTS / "training_speed.csv",
):
    rows, cores = [], torch.get_num_threads()
    for preset in presets.split(","):
        # The demo and sweeps give each small run one core.
        for threads in {1, cores} if preset == "default" and device == "cpu" else [cores]:
            torch.set_num_threads(threads)
            torch.compiler.reset()
            rows += compare(preset, pick_device(device))
    save(rows, out, device)


if __name__ == "__main__":
    typer.run(main)
