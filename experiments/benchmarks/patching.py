"""Patching scans against TransformerLens, nnsight, and a hand-written key-value-sharing loop.

All run in float32 on random weights, and must give the same slopes. Peers get ready-made prompts,
batched, and one forward pass per site. So that they need no further passes, answers are read from
their first digit. Our time includes drawing the worlds and building the table.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer
from nnsight import NNsight
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM

from evtype.evidence import under
from evtype.experiment.configure import configure
from evtype.models.init import new_model
from evtype.models.llama import save_llama
from evtype.models.plain import plain_prompts
from evtype.models.reader import ModelReader
from evtype.models.readout import Readout
from evtype.patching import Bench, Site, Transplant
from evtype.training.machine import pick_device
from experiments import RESULTS
from experiments.benchmarks.timing import race, save

# Variables, worlds, contexts per world, and prompts in a peer's batch.
SHAPES = {"default": (5, 48, 4, 160), "paper": (8, 1, 4, 10)}


def scans(model):
    layers, heads = range(model.layers), range(model.heads)
    return {
        "G1": [
            Site("resid_pre", layer, rows) for layer in layers for rows in ("obs", "probe", "query")
        ],
        "heads": [Site("z", layer, head=head) for layer in layers for head in heads],
    }


def site_mask(site, prompts, at, config):
    """Over positions and d_model; a head is a slice of the input to the output projection."""
    heads = torch.arange(config.width) // config.d_head
    return prompts.mask(site.rows)[at, :, None] & (
        heads == site.head if site.hook == "z" else heads >= 0
    )


def with_lens(bridge, sites, own, donor, masks):
    names = {site.name for site in sites}
    logits, cache = bridge.run_with_cache(donor, names_filter=lambda name: name in names)
    results = [bridge(own)[:, -1], logits[:, -1]]

    def patch(activation, hook, site, mask):
        return torch.where(mask.view_as(activation), cache[site.name], activation)

    for site, mask in zip(sites, masks, strict=True):
        hooks = [(site.name, partial(patch, site=site, mask=mask))]
        results.append(bridge.run_with_hooks(own, fwd_hooks=hooks)[:, -1])
    return torch.stack(results)


def module_of(llama, site):
    """The module whose input is the site."""
    layer = llama.model.layers[site.layer]
    return layer.self_attn.o_proj if site.hook == "z" else layer


def with_nnsight(model, sites, own, donor, masks):
    options, cache = {"logits_to_keep": 1, "use_cache": False}, {}
    with model.trace(donor, **options):
        for site in sites:
            if site.name not in cache:
                cache[site.name] = module_of(model, site).input
        given = model.lm_head.output.save()
    results = [model(own, **options).logits, given]
    for site, mask in zip(sites, masks, strict=True):
        with model.trace(own, **options):
            module = module_of(model, site)
            module.input = torch.where(mask, cache[site.name], module.input)
            logits = model.lm_head.output.save()
        results.append(logits)
    return torch.stack(results)[:, :, -1]


def with_shared_cache(llama, query_length, sites, own, donor, masks):
    """Run each context once, and its five queries on its key-value cache."""
    cut = own.shape[1] - query_length

    def parts(x):
        return x[::5, :cut], x[:, cut:]

    def run(tokens, hooks):
        handles = [module.register_forward_pre_hook(hook) for module, hook in hooks]
        context, queries = parts(tokens)
        past = llama.model(context, use_cache=True).past_key_values
        past.batch_repeat_interleave(5)
        logits = llama(queries, past_key_values=past, logits_to_keep=1).logits[:, -1]
        for handle in handles:
            handle.remove()
        return logits

    cache = {module_of(llama, site): [] for site in sites}
    given = run(donor, [(module, lambda m, args: cache[m].append(args[0])) for module in cache])
    results = [run(own, []), given]
    for site, mask in zip(sites, masks, strict=True):
        module = module_of(llama, site)
        todo = iter(zip(parts(mask), cache[module], strict=True))
        results.append(
            run(
                own,
                [
                    (
                        module,
                        lambda _, args, todo=todo: (torch.where(*next(todo), args[0]), *args[1:]),
                    )
                ],
            )
        )
    return torch.stack(results)


def compare(preset, folder):
    variables, n_worlds, n_rep, batch = SHAPES[preset]
    config = configure(preset, settings={"test_worlds.variables": variables})
    # Unit-scale random weights, so that patches move the answers and agreement means something.
    model = new_model(
        config.model.replace(init="tuned", look_back=()), config.prompt, 0
    ).requires_grad_(False)
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if name.endswith(("out.weight", "down.weight", "head.weight")):
            parameter.normal_(std=2 * parameter.shape[1] ** -0.5)
    save_llama(model, folder)
    readout = Readout(config.prompt, max_digits=1)
    battery = config.battery(n_worlds=n_worlds, n_rep=n_rep)
    bench = Bench(ModelReader(model, readout), battery, range(n_worlds))
    (case,) = battery.batches()
    own, donor = (
        plain_prompts(under(c, case.evidence), case.queries, config.prompt)
        for c in ("as_trained", "zero")
    )
    load = partial(AutoModelForCausalLM.from_pretrained, folder)
    peers = {
        "TransformerLens": partial(
            with_lens, TransformerBridge.boot_transformers(str(folder), device="cpu")
        ),
        "nnsight": partial(with_nnsight, NNsight(load())),
        "shared cache": partial(with_shared_cache, load(), own.rows("query").shape[1]),
    }
    batches = [slice(start, start + batch) for start in range(0, len(own.tokens), batch)]

    rows = []
    for scan, sites in scans(config.model).items():
        masks, slopes = [[site_mask(s, own, at, config.model) for s in sites] for at in batches], {}

        def evtype(sites=sites, slopes=slopes):
            table = bench.slopes([Transplant(site) for site in sites])
            slopes["evtype"] = table["slope_patched"].to_numpy().reshape(len(sites), -1)

        def peer(name, sites=sites, masks=masks, slopes=slopes):
            parts = [
                peers[name](sites, own.tokens[at], donor.tokens[at], m)
                for at, m in zip(batches, masks, strict=True)
            ]
            answers = [readout.read(each[:, None])[0].numpy() for each in torch.cat(parts, 1)[2:]]
            slopes[name] = np.array([case.slope(case.curve(a)) for a in answers]) * np.sign(
                case.slope_true
            )

        for name in peers:  # Warm up on one site.
            peers[name](sites[:1], own.tokens[:batch], donor.tokens[:batch], masks[0][:1])
        evtype()
        seconds = race(
            {"evtype": evtype, **{name: partial(peer, name) for name in peers}},
            3 if preset == "default" else 1,
        )
        assert slopes["evtype"].std(0).mean() > 1e-3, "the patches change nothing"
        for name, time in seconds.items():
            difference = np.abs(slopes[name] - slopes["evtype"]).max()
            assert difference < 1e-4, f"{name} differs by {difference}"
            about = {
                "preset": preset,
                "scan": scan,
                "sites": len(sites),
                "contexts": n_worlds * n_rep,
            }
            ratio = time / seconds["evtype"]
            rows.append(
                {
                    **about,
                    "tool": name,
                    "seconds": time,
                    "evtype_is_faster_by": ratio,
                    "max_difference": difference,
                }
            )
    return rows


@torch.no_grad()
def main(presets: str = "default,paper", out: Path = RESULTS / "patching_speed.csv"):
    pick_device("cpu")
    with tempfile.TemporaryDirectory() as scratch:
        save(
            [
                row
                for preset in presets.split(",")
                for row in compare(preset, Path(scratch) / preset)
            ],
            out,
        )


if __name__ == "__main__":
    typer.run(main)
