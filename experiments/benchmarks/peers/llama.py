"""Stock transformers in the place of evtype's GPT."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from unittest import mock

import torch
from transformers import AutoModelForCausalLM, logging

import evtype
from evtype.experiment.configure import configure
from evtype.models.plain import plain_prompts
from evtype.models.readout import Readout
from evtype.training.machine import pick_device, pick_dtype
from experiments.benchmarks.stock import stock_llama, train_step

PROMPTS_AT_ONCE = 40
logging.disable_progress_bar()


@dataclass(frozen=True)
class StockReader:
    """A batched pass for each query, and one step on its cache for each first digit."""

    model: torch.nn.Module
    readout: Readout

    def logits(self, tokens):
        two_digits = self.readout.form.digits > 1
        first = self.model(tokens, logits_to_keep=1, use_cache=two_digits)
        if not two_digits:
            return first.logits
        # The 19 digits share a position and do not see each other, so the cache is not copied.
        length, digits = tokens.shape[1], torch.arange(19)
        sees = torch.cat([torch.ones(19, length), torch.eye(19)], 1)
        second = self.model(
            digits.expand(len(tokens), -1),
            attention_mask=sees.log()[None, None],
            position_ids=torch.full((1, 19), length),
            past_key_values=first.past_key_values,
        )
        return torch.cat([first.logits, second.logits], 1)

    @torch.inference_mode()
    def __call__(self, evidence, queries):
        tokens = plain_prompts(evidence, queries, self.readout.form).tokens
        logits = torch.cat([self.logits(part) for part in tokens.split(PROMPTS_AT_ONCE)])
        return self.readout.read(logits)[0].reshape(queries.value.shape).numpy()


def stock_reader(run, device="auto", decoding="expectation"):
    pick_device("cpu")  # Its setting of the allocator helps the peer too.
    model = AutoModelForCausalLM.from_pretrained(run.path / "model")
    return StockReader(model, Readout(run.config.prompt, decoding))


score, erase, weigh, cladder, ask = (
    mock.patch.object(evtype.Run, "reader", stock_reader)(command)
    for command in (evtype.score, evtype.erase, evtype.weigh, evtype.cladder, evtype.ask)
)


def train(out, settings, steps=None, **more):
    """At its best uncompiled settings, on our batches, with the validation that a run has."""
    config = configure(settings=settings | more | ({"training.steps": steps} if steps else {}))
    dtype = pick_dtype("auto", pick_device("cpu"))
    model = stock_llama(config.model, attn_implementation="eager")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    for batch in map(config.batches(None), range(config.training.steps)):
        train_step(model, optimizer, batch, dtype)
    model.set_attn_implementation("sdpa")
    model.save_pretrained(out)
    reader = {"": StockReader(model, Readout(config.prompt))}
    battery = config.battery(domain="validation", n_worlds=config.watch.worlds)
    evtype.score_readers(reader, battery, config.main_conditions)
    return reader, config


def cell(out, settings, threads, seed):
    torch.set_num_threads(threads)
    reader, config = train(f"{out}/{seed}", settings, seed=seed)
    return evtype.score_readers(reader, config.battery(), config.main_conditions)


def sweep(out, settings, grid):
    workers = min(len(grid["seed"]), torch.get_num_threads())
    work = partial(cell, out, settings, torch.get_num_threads() // workers)
    if workers == 1:
        return list(map(work, grid["seed"]))
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        return list(pool.map(work, grid["seed"]))
