"""Seconds of training until the mixed arm shows the switch, against the plain recipe.

The switch is 30% reversed, and 80% hit when erased, on 200 validation worlds. The plain recipe is
a stock Llama with AdamW, one query per context and one sampled label. It runs in bfloat16 with
eager attention, on the same worlds, and is stopped at ten times our time. Validation is not timed.
"""

import itertools
import time

import torch

from evtype import score_readers, summarise
from evtype.experiment.configure import configure
from evtype.experiment.trainer import new_trainer
from evtype.models.reader import ModelReader
from evtype.models.readout import Readout
from evtype.training.loop import fit
from evtype.training.machine import Team, pick_device
from experiments import RESULTS
from experiments.benchmarks.peers.llama import StockReader
from experiments.benchmarks.stock import stock_llama
from experiments.benchmarks.timing import save

PLAIN_RATES = (3e-4, 1e-3, 3e-3)
SEEDS = (0, 1, 2)


class Reached(Exception):
    pass


def check(reader, config):
    battery = config.battery(domain="validation")
    trained, erased = summarise(
        score_readers({"": reader}, battery, config.main_conditions)
    ).itertuples()
    reached = trained.reversed >= 0.3 and erased.hit >= 0.8
    return {"reached": reached, "reversed": trained.reversed, "erased_hit": erased.hit}


def ours(seed):
    config, device = configure(settings={"seed": seed}), pick_device("cpu")
    trainer = new_trainer(config, device, compiled=False)
    row = {"recipe": "evtype", "seed": seed, "rate": config.training.rate, "seconds": 0.0}

    def watch(state, tick):
        row.update(steps=state.step, seconds=row["seconds"] + tick.seconds)
        if state.step % 50 == 0:
            row.update(check(ModelReader(trainer.state.model, Readout(config.prompt)), config))
            if row["reached"]:
                raise Reached

    try:
        fit(trainer.state, trainer.task, config.training, Team(device), trainer.dtype, [watch])
    except Reached:
        return row
    raise SystemExit(f"Seed {seed} never showed the switch: {row}")


def plain(rate, our_seconds):
    config = configure(settings={"samples.queries": 1, "samples.draws": 1})
    torch.manual_seed(0)
    model = stock_llama(config.model, attn_implementation="eager")
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 0.02, total_iters=config.training.warmup)
    network, seconds, checks = config, 0.0, 0
    for step in itertools.count(1):
        started = time.perf_counter()
        batch = network.batch(config.stream().at(step))
        with torch.autocast("cpu"):
            logits = model(torch.from_numpy(batch.tokens), logits_to_keep=1, use_cache=False).logits
        torch.nn.functional.cross_entropy(
            logits[:, 0].float(), torch.from_numpy(batch.labels[:, 0])
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
        warmup.step()
        seconds += time.perf_counter() - started
        if seconds >= 2 * (checks + 1) * our_seconds:
            checks += 1
            found = check(StockReader(model, Readout(config.prompt)), config)
            if found["reached"] or checks == 5:
                return {
                    "recipe": "plain",
                    "seed": 0,
                    "rate": rate,
                    "seconds": seconds,
                    "steps": step,
                    **found,
                }


if __name__ == "__main__":
    rows = [ours(seed) for seed in SEEDS]
    slowest = max(row["seconds"] for row in rows)
    save(rows + [plain(rate, slowest) for rate in PLAIN_RATES], RESULTS / "time_to_result.csv")
