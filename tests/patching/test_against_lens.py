"""The engine, held to plain hook loops in TransformerLens on ordinary prompts."""

import numpy as np
import pytest
import torch
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM

import evtype
from evtype import Battery, EvidenceConfig, Family
from evtype.evidence import under
from evtype.models.llama import save_llama
from evtype.models.plain import plain_prompts
from evtype.patching import (
    Bench,
    EditedReader,
    Knockout,
    Mean,
    Path,
    Read,
    Resample,
    Site,
    Steer,
    Transplant,
    Zero,
    attention_mass,
    mean_activations,
    mean_direction,
)
from evtype.patching.calibration import _calibration
from evtype.patching.sites import HEAD_HOOKS, HOOKS
from tests.helpers import random_reader

BATTERY = Battery(worlds=Family(variables=3), n_worlds=2, n_rep=2)


class Lens:
    def __init__(self, reader, folder, battery=BATTERY):
        save_llama(reader.model, folder / "model")
        self.model = TransformerBridge.boot_transformers(str(folder / "model"), device="cpu")
        self.model.requires_grad_(False).set_use_hook_mlp_in(True)
        self.reader, self.case = reader, next(battery.batches())
        self.own = self.prompts("as_trained")

    def prompts(self, condition, case=None):
        case = case or self.case
        return plain_prompts(
            under(condition, case.evidence), case.queries, self.reader.readout.form
        )

    def cache(self, condition="zero", case=None):
        return self.model.run_with_cache(self.prompts(condition, case).tokens)[1]

    def hook(self, site, new, mask=None):
        """Sets the site to `new(activation)`, one prompt and one row at a time."""
        mask = self.own.mask(site.rows) if mask is None else mask
        head = slice(None) if site.head is None else site.head

        def edit(activation, hook):
            value, activation = new(activation), activation.clone()
            for prompt, row in mask.nonzero():
                at = (prompt, head, row) if site.hook == "pattern" else (prompt, row, head)
                activation[at] = value[at]
            return activation

        return site.name, edit

    def copy(self, site, cache):
        return self.hook(site, lambda _: cache[site.name])

    def run(self, tokens, hooks):
        """The bridge's resid_mid is only the MLP's input, so carry an edit there to the stream."""
        carried = []
        for name, edit in hooks:
            if name.endswith("resid_mid"):
                seen = []
                carried += [
                    (name, lambda x, hook, seen=seen, edit=edit: seen.append(edit(x, hook) - x)),
                    (name.replace("resid_mid", "mlp_out"), lambda x, hook, seen=seen: x + seen[0]),
                ]
        return self.model.run_with_hooks(tokens, fwd_hooks=[*carried, *hooks])

    def check(self, edits, hooks, condition="as_trained"):
        logits = self.run(self.prompts(condition).tokens, hooks)
        expected = logits[:, -1, :19].softmax(-1) @ (torch.arange(-9, 10) / 2)
        got = EditedReader(self.reader, edits)(
            under(condition, self.case.evidence), self.case.queries
        )
        np.testing.assert_allclose(got.value.ravel(), expected, atol=1e-4)


@pytest.fixture(scope="module")
def lens(tmp_path_factory):
    return Lens(random_reader(), tmp_path_factory.mktemp("lens"))


@pytest.mark.parametrize("hook", HOOKS)
def test_transplants_at_every_site(lens, hook):
    donor = lens.cache()
    for layer in range(3):
        for rows in ["obs", "probe", "query", "all", "record_2", "obs.numbers", "variable_b+tags"]:
            for head in [None, 1] if hook in HEAD_HOOKS else [None]:
                site = Site(hook, layer, rows, head)
                lens.check(Transplant(site), [lens.copy(site, donor)])


@pytest.mark.parametrize("hook", HOOKS)
def test_ablations_at_every_site(lens, hook):
    site = Site(hook, 1, "probe+last", 2 if hook in HEAD_HOOKS else None)
    lens.check(Zero(site), [lens.hook(site, torch.zeros_like)])
    lens.check(Resample(site), [lens.copy(site, lens.cache("other_world"))])
    (reference,) = _calibration(BATTERY).batches()
    mean = lens.cache("as_trained", reference)[site.name].unflatten(0, (-1, 5)).mean(0)
    means = mean_activations(lens.reader, BATTERY, [hook])
    lens.check(Mean(site, means), [lens.hook(site, lambda _: torch.cat([mean] * 4))])


def test_unions_across_hooks_layers_and_donors(lens):
    sites = [
        Site("z", 0, "obs", 1),
        Site("k", 2, "probe"),
        Site("mlp_out", 1, "names"),
        Site("v", 0, "query"),
    ]
    donors = ["mirror", "scramble", "swap_tags", "cross"]
    lens.check(
        [Transplant(site, donor) for site, donor in zip(sites, donors, strict=True)],
        [lens.copy(site, lens.cache(donor)) for site, donor in zip(sites, donors, strict=True)],
    )
    lens.check(
        [Transplant(site) for site in sites], [lens.copy(site, lens.cache()) for site in sites]
    )


def test_the_reverse_direction(lens):
    site = Site("resid_mid", 1, "obs")
    lens.check(Transplant(site, "as_trained"), [lens.copy(site, lens.cache("as_trained"))], "zero")


def test_records_in_shuffled_order(tmp_path):
    lens = Lens(random_reader(), tmp_path, BATTERY.replace(evidence=EvidenceConfig(shuffle=True)))
    for site in (Site("resid_pre", 1, "obs"), Site("resid_pre", 0, "obs"), Site("v", 1, "probe")):
        lens.check(Transplant(site), [lens.copy(site, lens.cache())])


@pytest.mark.parametrize("rows", ["obs", "probe.numbers", "query"])
@pytest.mark.parametrize("layer", range(3))
def test_reading(lens, layer, rows):
    k, v, z = (Site(hook, layer, rows, 3) for hook in "kvz")
    hooks = [
        lens.copy(k, lens.cache()),
        lens.copy(v, lens.cache()),
        lens.copy(z, lens.cache("as_trained")),
    ]
    lens.check(Read(layer, rows, 3), hooks)


@pytest.mark.parametrize("layer", range(3))
def test_knockouts(lens, layer):
    def cut(pattern):
        kept = pattern * ~lens.own.mask("obs")[:, None, None]
        return kept / kept.sum(-1, keepdim=True)

    site = Site("pattern", layer, "probe+query", 0)
    lens.check(Knockout(site, "obs"), [lens.hook(site, cut)])


def test_steering(lens):
    site = Site("resid_pre", 1, "obs")
    rows = lens.own.rows("obs")[0]
    change = lens.cache()[site.name] - lens.cache("as_trained")[site.name]
    own = change[:, rows].mean(1, keepdim=True)
    lens.check(Steer(site, 0.7), [lens.hook(site, lambda x: x + 0.7 * own)])

    (reference,) = _calibration(BATTERY).batches()
    change = (
        lens.cache("zero", reference)[site.name] - lens.cache("as_trained", reference)[site.name]
    )
    shared = change[:, rows].mean((0, 1))
    direction = mean_direction(lens.reader, BATTERY, site)
    lens.check(Steer(site, -2, direction), [lens.hook(site, lambda x: x - 2 * shared)])


@pytest.mark.parametrize("hook", "qkv")
def test_paths_equal_freezing_everything_between(lens, hook):
    sender, receiver = Site("z", 0, "all", 1), Site(hook, 2, "all", 3)
    own, donor = lens.cache("as_trained"), lens.cache()
    between = [Site("mlp_out", 0), Site("attn_out", 1), Site("mlp_out", 1)]
    with lens.model.hooks([lens.copy(sender, donor), *(lens.copy(site, own) for site in between)]):
        frozen = lens.cache("as_trained")
    lens.check(Path(receiver, [sender]), [lens.copy(receiver, frozen)])


def test_two_paths_into_one_receiver_equal_patching_both_senders(lens):
    senders, receiver = [Site("z", 1, head=3), Site("z", 1, head=0)], Site("k", 2, head=1)
    hooks = [lens.copy(sender, lens.cache()) for sender in senders]
    with lens.model.hooks([*hooks, lens.copy(Site("mlp_out", 1), lens.cache("as_trained"))]):
        frozen = lens.cache("as_trained")
    lens.check([Path(receiver, [sender]) for sender in senders], [lens.copy(receiver, frozen)])


def test_a_path_keeps_what_other_edits_did_to_the_receivers_input(lens):
    sender, receiver = Site("z", 1, head=3), Site("v", 2, head=1)
    ablation = lens.hook(Site("mlp_out", 1), torch.zeros_like)
    with lens.model.hooks([lens.copy(sender, lens.cache()), ablation]):
        frozen = lens.cache("as_trained")
    edits = [Path(receiver, [sender]), Zero(Site("mlp_out", 1))]
    lens.check(edits, [ablation, lens.copy(receiver, frozen)])


def test_attention_mass(lens):
    table = attention_mass(Bench(lens.reader, BATTERY, [0, 1]), ["obs"]).set_index(
        ["world", "layer"]
    )
    for layer in range(3):
        pattern = lens.cache("as_trained")[Site("pattern", layer).name][10:, :, -1]
        expected = pattern[..., lens.own.rows("obs")[0]].sum(-1).mean(0)
        np.testing.assert_allclose(table.loc[1, layer]["mass"], expected, atol=1e-5)


@pytest.mark.parametrize(
    "site", [Site("resid_pre", 1, "obs"), Site("z", 1, head=2), Site("resid_mid", 0, "query")]
)
@pytest.mark.parametrize("decoding", ["expectation", "greedy"])
def test_two_digit_answers_equal_full_recomputation(site, decoding, tmp_path):
    lens = Lens(random_reader(2, decoding=decoding), tmp_path)
    form = lens.reader.readout.form
    mask = lens.own.mask(site.rows)
    mask = torch.cat([mask, mask[:, -1:]], 1)

    def after(first):
        own, donor = (
            torch.cat([lens.prompts(c).tokens, torch.full((20, 1), first)], 1)
            for c in ("as_trained", "zero")
        )
        given = lens.model.run_with_cache(donor)[1][site.name]
        logits = lens.run(own, [lens.hook(site, lambda _: given, mask)])
        p = logits[:, -2:].softmax(-1)
        p = (p == p.amax(-1, keepdim=True)).float() if decoding == "greedy" else p
        return p[:, 0, first, None] * p[:, 1, :19]

    p = torch.stack([after(first) for first in range(19)], 1).numpy()
    values = form.read(np.stack(np.meshgrid(range(19), range(19), indexing="ij"), -1))
    p *= ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        expected = (p * np.nan_to_num(values)).sum((1, 2)) / p.sum((1, 2))
    got = EditedReader(lens.reader, Transplant(site))(lens.case.evidence, lens.case.queries)
    assert not np.isnan(expected).all()
    np.testing.assert_allclose(got.value.ravel(), expected, atol=1e-4)


@torch.no_grad()
def test_a_shipped_run_gives_the_same_logits_and_ids_in_all_three():
    bridge, prompts = evtype.bridge("obs_probe"), evtype.prompts("obs_probe", world=3, n_rep=2)
    assert bridge.to_tokens(prompts.text(0))[0].tolist() == prompts.tokens[0].tolist()
    run = evtype.open_run("obs_probe")
    reader, (case,) = run.reader("cpu"), run.config.battery(n_rep=2).batches([3])
    packed = reader.prompts(case.evidence, case.queries)
    ours = reader.model(reader.tensor(packed.tokens), *reader.model.place(packed.tree)).flatten(
        0, 1
    )
    stock = AutoModelForCausalLM.from_pretrained(run.path / "model")
    for logits in (bridge(prompts.tokens), stock(prompts.tokens).logits):
        torch.testing.assert_close(logits[:, -1], ours, atol=1e-4, rtol=0)
