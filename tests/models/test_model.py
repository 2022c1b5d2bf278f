import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from evtype import Battery, EvidenceConfig, EvtypeError, Family
from evtype.evidence import Samples, under
from evtype.experiment.configure import configure
from evtype.formats.format import Format
from evtype.formats.tree import grow_tree
from evtype.formats.vocabulary import ZERO
from evtype.models.batches import answer_loss, make_batch
from evtype.models.config import ModelConfig
from evtype.models.gpt import GPT
from evtype.models.init import new_model
from evtype.models.kernels import TILE
from evtype.models.llama import load_llama, save_llama
from evtype.models.plain import plain_prompts
from evtype.models.reader import ModelReader
from evtype.models.readout import Readout
from evtype.patching.cache import Needs
from evtype.patching.world_cache import caches
from tests.helpers import random_reader


def small_case(evidence="obs_probe"):
    worlds = Family(variables=2)
    return next(
        Battery(
            worlds=worlds, evidence=EvidenceConfig(type=evidence), n_worlds=2, n_rep=1
        ).batches()
    )


def as_stock(reader, tmp_path):
    save_llama(reader.model, tmp_path / "model")
    model, report = AutoModelForCausalLM.from_pretrained(
        tmp_path / "model", output_loading_info=True
    )
    assert not any(report.values())
    return model.requires_grad_(False)


@pytest.mark.parametrize(
    ("digits", "evidence"), [(1, "obs_probe"), (1, "none"), (2, "int"), (3, "none")]
)
def test_the_expectation_equals_scoring_every_number_with_transformers(digits, evidence, tmp_path):
    reader, case = random_reader(digits), small_case(evidence)
    form, stock = reader.readout.form, as_stock(reader, tmp_path)
    answers = reader(case.evidence, case.queries)
    prompt = plain_prompts(case.evidence, case.queries, form).tokens[8]
    numbers = [n for n in itertools.product(range(-9, 10), repeat=digits) if min(n) * max(n) >= 0]
    values = (
        np.array([sum(d * 10**i for i, d in enumerate(n[::-1])) for n in numbers]) * form.resolution
    )
    tails = torch.tensor(numbers) + ZERO
    logits = stock(torch.cat([prompt.expand(len(tails), -1), tails], 1)).logits[:, -digits - 1 : -1]
    p = logits.log_softmax(-1).gather(2, tails[..., None]).sum((1, 2)).exp().numpy()
    assert answers.well_formed[1, 3] == pytest.approx(p.sum(), abs=1e-4)
    assert answers.value[1, 3] == pytest.approx(p @ values / p.sum(), abs=1e-4)


def test_greedy_answers_equal_generation_with_transformers(tmp_path):
    reader = random_reader(2, decoding="greedy")
    case = next(Battery(worlds=Family(variables=2), n_worlds=8, n_rep=1).batches())
    tokens = plain_prompts(case.evidence, case.queries, reader.readout.form).tokens
    made = as_stock(reader, tmp_path).generate(tokens, max_new_tokens=2, do_sample=False)
    expected = reader.readout.form.read(made[:, -2:].numpy())
    answers = reader(case.evidence, case.queries)
    assert 0 < np.isnan(expected).mean() < 1
    np.testing.assert_allclose(answers.value.ravel(), expected, atol=1e-6)
    np.testing.assert_array_equal(answers.well_formed.ravel(), ~np.isnan(expected))


def test_digits_that_are_not_read_count_as_their_mid_range():
    values = Readout(Format(resolution=0.1, digits=2), max_digits=1).values
    assert values[[0, 9, 10]] == pytest.approx([-9.45, 0, np.arange(10, 20).mean() / 10])


def test_the_loss_is_that_of_separate_prompts_in_transformers(tmp_path):
    reader, case = random_reader(2), small_case()
    form, drawn = reader.readout.form, np.random.default_rng(0).normal(size=(2, 5, 1))
    batch = make_batch(Samples(case.evidence, case.queries, drawn, np.ones_like(drawn)), form)
    prompts = plain_prompts(case.evidence, case.queries, form).tokens
    tokens = torch.cat([prompts, torch.from_numpy(form.write(drawn)).reshape(10, 2)], 1)
    labels = tokens.clone()
    labels[:, :-2] = -100
    expected = as_stock(reader, tmp_path)(tokens, labels=labels).loss
    assert answer_loss(reader.model, batch).item() == pytest.approx(expected.item(), abs=1e-4)


def test_a_second_digit_is_labelled_from_the_draws_that_share_the_first():
    case = small_case()
    drawn = np.broadcast_to([1.2, 1.3, 1.3, 2.5], (2, 5, 4))
    samples = Samples(case.evidence, case.queries, drawn, np.full(drawn.shape, 0.25))
    first, second = make_batch(samples, Format(resolution=0.1, digits=2)).labels[0, :2]
    assert first[[ZERO + 1, ZERO + 2]] == pytest.approx([0.75, 0.25])
    assert second[[ZERO + 2, ZERO + 3, ZERO + 5]] == pytest.approx([1 / 3, 2 / 3, 0])


def test_a_saved_model_loads_unchanged(tmp_path):
    model = random_reader().model
    save_llama(model, tmp_path / "model")
    torch.testing.assert_close(
        load_llama(tmp_path / "model", model.config).state_dict(),
        model.state_dict(),
        rtol=0,
        atol=0,
    )
    assert model.config.n_parameters(41) == sum(p.numel() for p in model.parameters())


@pytest.mark.parametrize("width", [64, 128])
def test_layer_zero_starts_by_looking_back(width):
    model = new_model(ModelConfig(width=width), Format(), seed=0)
    case = small_case()
    reader = ModelReader(model, Readout(Format()))
    (scene,) = caches(reader, case.evidence, case.queries, Needs(["pattern"]))
    assert (20 - scene.trace().activations["pattern", 0][0, 20].argmax(-1)).tolist() == [1, 1, 1, 2]


def test_the_presets_have_the_published_sizes():
    assert round(configure("paper").n_parameters / 1e6, 1) == 25.7
    assert round(configure("large").n_parameters / 1e9, 2) == 0.93


def test_clipped_values_are_counted_and_long_prompts_refused():
    case = small_case()
    case.evidence.values[:] = 0
    case.evidence.values[1, :3, 0] = 9
    assert random_reader()(case.evidence, case.queries).n_clipped.tolist() == [0, 3]
    short = ModelReader(new_model(ModelConfig(context=40), Format(), 0), Readout(Format()))
    with pytest.raises(EvtypeError, match="context holds 40"):
        short(under("obs_8", case.evidence), case.queries)


def test_the_forms_for_the_compiler_give_the_same_logits_on_long_prompts():
    reader = random_reader(digits=2)
    case = next(Battery(n_worlds=1, n_rep=2).batches())
    prompts = reader.prompts(case.evidence, case.queries)
    tokens = reader.tensor(prompts.tokens)
    with mock.patch("torch.compiler.is_compiling", return_value=True):
        tiled = reader.model(tokens, *reader.model.place(prompts.tree))
    assert tokens.shape[1] > 2 * TILE
    torch.testing.assert_close(
        tiled, reader.model(tokens, *reader.model.place(prompts.tree)), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("device", "fused"), [("cpu", 0), ("meta", 2)])
def test_bfloat16_takes_the_fused_attention_kernel_everywhere_but_on_a_cpu(device, fused):
    model = GPT(ModelConfig(layers=2), 41).to(device, torch.bfloat16)
    attention = torch.nn.functional.scaled_dot_product_attention
    with mock.patch("torch.nn.functional.scaled_dot_product_attention", wraps=attention) as spy:
        model(
            torch.zeros(1, 12, dtype=torch.long, device=device),
            *model.place(grow_tree(8, 1, 4, ())),
        )
    assert spy.call_count == fused
    assert all(call.args[3].dtype == torch.bfloat16 for call in spy.call_args_list)
