"""Curricula, shared prefixes, fitted labels and the loss on the context."""

import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

import evtype
from evtype import EvtypeError, Format
from evtype.evidence import SampleConfig
from evtype.experiment.configure import configure
from evtype.models import labels
from evtype.models.batches import answer_loss, make_batch
from evtype.models.llama import save_llama
from evtype.models.plain import plain_prompts
from evtype.worlds import true_curves
from tests.helpers import ORDERS, TINY, random_reader, weights


def test_stages_take_their_shares_and_the_last_third_is_the_runs_own_mix():
    stages = [
        {"share": 0.2, "worlds": {"variables": 2}, "evidence": {"passive": 1}},
        {"share": 0.46, "mix": {"without_probes": 1}},
    ]
    plain = TINY | {"worlds.variables": 3, "training.steps": 10}
    staged, usual = (
        configure(settings=plain | more).batches() for more in ({"curriculum": stages}, {})
    )
    lengths = [staged(step).tree.n_context for step in range(10)]
    assert lengths == [1 + 3 * 5] * 2 + [1 + 4 * 7] * 4 + [1 + 6 * 7] * 4
    for step in range(6, 10):
        assert np.array_equal(staged(step).tokens, usual(step).tokens)
        assert np.array_equal(staged(step).labels, usual(step).labels)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"share": 0.7, "worlds": {"variables": 3}}, "last third"),
        ({"share": 0.1, "model": {"width": 8}}, "Unknown setting 'model'"),
        ({"share": 0.1, "worlds": {"variable": 3}}, "Did you mean 'variables'"),
        ({"share": 0.1, "worlds": {"variables": 9}}, "trains on only 5"),
        ({"share": 0.1, "evidence": {"passive": 99}}, "context holds"),
        ({"share": 0.1, "mix": {"teacher": "obs"}}, "no teacher of its own"),
        (
            {"share": 0.1, "evidence": {"type": "int"}, "samples": {"labels": "fitted"}},
            "Fitted labels",
        ),
        ({"share": 0.1, "worlds": {"kind": "trap", "rho": 0.1}}, "too weak"),
        ({"share": 0.1}, "changes nothing"),
    ],
)
def test_a_bad_stage_is_refused_before_anything_is_written(stage, message, tmp_path):
    with pytest.raises(EvtypeError, match=message):
        evtype.train(tmp_path / "run", settings={"curriculum": [stage]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stop_at", [1, 5, 9])
def test_a_run_stopped_in_any_stage_resumes_exactly(stop_at, tmp_path):
    def stop(task, done, total):
        if done == stop_at:
            signal.raise_signal(signal.SIGTERM)

    options = {
        "preset": "paper_small",
        "steps": 12,
        "settings": TINY | {"samples.context_loss": 0.1},
    }
    with pytest.raises(KeyboardInterrupt):
        evtype.train(tmp_path / "stopped", progress=stop, **options)
    resumed, unbroken = (evtype.train(tmp_path / name, **options) for name in ("stopped", "whole"))
    assert weights(resumed) == weights(unbroken)


@given(
    st.sampled_from(ORDERS),
    st.integers(1, 2),
    st.integers(1, 4),
    st.sampled_from([{}, {"evidence.shuffle": True}, {"evidence.alpha": 0.5}, {"mix.pair": 0.5}]),
    st.integers(0, 99),
)
def test_sharing_prefixes_changes_no_logit_and_no_label(order, digits, causes, more, step):
    reader = random_reader(digits, order, layers=2)
    settings = {"prompt": reader.readout.form, "worlds.variables": 3, "training.batch": 3, **more}
    config = configure(
        settings=settings | {"samples": SampleConfig(causes=causes, every_outcome=True, queries=2)}
    )
    samples = config.stream().at(step)
    shared, apart = (
        config.batch(samples),
        make_batch(replace(samples, contexts_each=1), config.prompt),
    )
    one, other = (
        reader.model(torch.from_numpy(b.tokens), *reader.model.place(b.tree))
        for b in (shared, apart)
    )
    torch.testing.assert_close(one.reshape(other.shape), other, atol=1e-4, rtol=0)
    assert np.array_equal(shared.labels.ravel(), apart.labels.ravel())
    assert len(shared) == 3 and shared.n_tokens < apart.n_tokens


def test_a_worlds_contexts_share_their_passive_records_and_ask_true_answers():
    settings = {
        "samples": SampleConfig(causes=5, every_outcome=True, draws=64),
        "worlds.variables": 3,
    }
    stream = configure(settings=settings | {"training.batch": 20}).stream()
    samples, (worlds, _) = stream.at(0), stream.worlds_at(0)
    evidence, queries = samples.evidence, samples.queries
    assert (np.sort(evidence.cause.reshape(20, 3)) == [0, 1, 2]).all()
    assert not np.ptp(evidence.values[:, :4].reshape(20, 3, -1), axis=1).any()
    assert (queries.outcome != evidence.cause[:, None]).all()
    for world in range(20):
        at = 3 * world + evidence.cause[3 * world : 3 * world + 3].tolist().index(
            worlds.cause[world]
        )
        asked = queries.outcome[at] == worlds.outcome[world]
        truth = true_curves(worlds[[world]], queries.value[at, asked]).done[0]
        np.testing.assert_allclose(samples.mean_answers[at, asked], truth, atol=0.8)
        assert np.abs(samples.mean_answers[at, asked] - truth).mean() < 0.3


def test_the_planted_pair_gets_as_weight_what_it_would_as_frequency():
    settings = {
        "mix.pair": 0.6,
        "mix.pair_queries": 0.75,
        "worlds.variables": 4,
        "training.batch": 3000,
    }
    packed = SampleConfig(causes=2, every_outcome=True, queries=1, draws=1)
    stream = configure(
        settings=settings | {"samples": packed, "worlds.kind": "unconfounded"}
    ).stream()
    worlds, samples = stream.worlds_at(0)[0][np.arange(3000).repeat(2)], stream.at(0)
    on_pair = (samples.evidence.cause == worlds.cause)[:, None] & (
        samples.queries.outcome == worlds.outcome[:, None]
    )
    assert samples.emphasis.mean() == pytest.approx(1)
    assert (samples.emphasis * on_pair).mean() == pytest.approx(
        0.6 * (0.75 + 0.25 / 3) + 0.4 / 12, abs=0.02
    )


@pytest.mark.parametrize("form", [Format(), Format(resolution=0.1, digits=2)])
def test_fitted_labels_predict_fresh_answers(form):
    config = configure(settings={"prompt": form, "training.batch": 64, "samples.draws": 4})
    stream = config.stream()
    model, fresh = labels.LabelModel.fit(stream.at, form, 0, 150), stream.at(10**6)
    fitted = model.relabel(fresh, np.random.default_rng(0))
    np.testing.assert_allclose(make_batch(fitted, form).labels.sum(-1), 1, atol=1e-5)
    shipped = evtype.open_run("obs_probe").reader()(fresh.evidence, fresh.queries).value
    errors = [np.mean((each - fresh.mean_answers) ** 2) for each in (fitted.mean_answers, shipped)]
    assert errors[0] < 1.1 * errors[1] < 0.8 * fresh.mean_answers.var()


def test_the_loss_on_the_context_is_that_of_transformers(tmp_path):
    reader = random_reader(order="published")
    save_llama(reader.model, tmp_path / "model")
    config = configure(settings={"prompt.order": "published", "training.batch": 3})
    samples = config.stream().at(0)
    without, with_it = (
        answer_loss(reader.model, make_batch(samples, config.prompt, SampleConfig(context_loss=w)))
        for w in (0, 0.5)
    )
    prompts = plain_prompts(samples.evidence, samples.queries, config.prompt)
    context = prompts.tokens[:, prompts.mask("context")[0]]
    logits = AutoModelForCausalLM.from_pretrained(tmp_path / "model")(context).logits
    expected = F.cross_entropy(logits[:, :-1].flatten(0, 1), context[:, 1:].flatten())
    assert (with_it - without).item() == pytest.approx(0.5 * expected.item(), rel=1e-4)


@pytest.mark.parametrize("preset", ["paper_small", "mid"])
@pytest.mark.parametrize("evidence", ["none", "obs", "int", "probe", "obs_probe"])
def test_the_presets_with_a_curriculum_keep_every_arms_own_records(preset, evidence):
    config = configure(preset, settings={"evidence.type": evidence, "training.steps": 10})
    batch_at = config.batches()
    for step in range(0, config.training.steps, config.training.steps // 5):
        text = config.prompt.decode(batch_at(step).tokens[0])
        assert ("<obs>" in text) == evidence.startswith("obs")
        assert "<do>" not in text or evidence not in ("none", "obs")


@pytest.mark.parametrize("evidence", [None, "obs", "obs_probe", "probe"])
def test_the_shipped_runs_have_the_presets_settings(evidence):
    config = configure("paper_small", settings={"evidence.type": evidence} if evidence else {})
    assert config == evtype.open_run(f"paper_{evidence or 'obs_probe'}").config
