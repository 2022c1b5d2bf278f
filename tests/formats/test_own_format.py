"""Formats against a naive writer, and a user's own from training to patching."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

import evtype
from evtype import Battery, EvidenceConfig, EvtypeError, Family, Format
from evtype.evidence import under
from evtype.experiment.configure import configure
from evtype.experiment.sweep_grid import combinations
from evtype.models.plain import plain_prompts
from evtype.patching import Site, Transplant
from tests.helpers import TINY, cli


class Ragged(Format):
    def record(self, record):
        cells = " ".join(f"{cell.number}={cell.name}" for cell in reversed(record.cells))
        return f"<obs> {cells}" if record.kind == "passive" else f"set {record.target} : {cells} ;"

    def query(self, query):
        return f"{query.outcome} ? {query.cause}"


def naive(evidence, context, form):
    def number(value):
        return form.decode(form.write(np.array(value)))

    names, words = ["abcdefghijklmnop"[name] for name in evidence.names[context]], []
    for values, target in zip(evidence.values[context], evidence.target[context], strict=True):
        cells = [f"{number(value)} = {name}" for name, value in zip(names, values, strict=True)]
        header = "<obs>" if target < 0 else f"set {names[target]} {number(values[target])} :"
        words += [header, *cells[::-1], *[";"] * int(target >= 0)]
    cause, outcome = names[evidence.cause[context]], names[evidence.outcome[context]]
    return " ".join([*words, outcome, "?", cause, number(-1.0)])


@given(
    st.integers(2, 6),
    st.integers(1, 3),
    st.sampled_from(["none", "obs", "int", "obs_probe"]),
    st.integers(0, 99),
)
def test_a_format_writes_what_a_naive_loop_does(n_variables, digits, kind, seed):
    form = Ragged(digits=digits).as_data(6)
    worlds, evidence = (
        Family(variables=n_variables, names=9),
        EvidenceConfig(type=kind, shuffle=True),
    )
    (batch,) = Battery(worlds=worlds, evidence=evidence, n_worlds=1, n_rep=2, seed=seed).batches()
    prompts = plain_prompts(batch.evidence, batch.queries, form)
    assert prompts.text(5) == naive(batch.evidence, 1, form)
    assert prompts.tokens.shape[1] + digits - 1 == form.length(
        evidence.n_passive, evidence.n_probes, n_variables
    )
    assert (prompts.tokens[prompts.mask("numbers")] < 19).all()
    assert (prompts.tokens[prompts.mask("tags")] > 36).all()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return evtype.train(
        tmp_path_factory.mktemp("own") / "run", steps=20, settings=TINY | {"prompt": Ragged()}
    )


def test_a_run_in_an_own_format_opens_without_its_code(run):
    assert "Ragged" not in (run.path / "run.json").read_text()
    assert json.loads((run.path / "model/config.json").read_text())["vocab_size"] == 46
    result = cli("show", run.path, "--out", run.path.parent / "world.png")
    assert result.returncode == 0 and result.stdout.count("set ") >= 2 and " ? " in result.stdout
    again = evtype.train(run.path, steps=20, settings=TINY | {"prompt": Ragged()})
    assert again.config == run.config
    with pytest.raises(EvtypeError, match="the record format differs") as refusal:
        evtype.train(run.path, steps=20, settings=TINY)
    assert len(str(refusal.value)) < 600


@torch.no_grad()
def test_transformers_reads_an_own_format_alike(run):
    tokenizer = AutoTokenizer.from_pretrained(run.path / "model")
    model = AutoModelForCausalLM.from_pretrained(run.path / "model")
    (batch,) = run.config.battery(n_rep=1).batches([0])
    logits = model(
        **tokenizer(naive(batch.evidence, 0, run.config.prompt), return_tensors="pt")
    ).logits
    expected = logits[0, -1, :19].softmax(-1) @ (torch.arange(-9, 10) / 2)
    assert run.reader()(batch.evidence, batch.queries).value[0, 0] == pytest.approx(
        expected.item(), abs=1e-5
    )


def test_an_own_format_is_patched_by_rows(run):
    bench = evtype.bench(run, among="all", n_worlds=3)
    halves = [Transplant(Site("resid_pre", 0, rows)) for rows in ("obs", "probe+bos")]
    table = bench.slopes([halves], donor="swap_tags")
    np.testing.assert_allclose(table["slope_patched"], table["slope_donor"], atol=1e-6)
    assert (table["slope_donor"] != table["slope_recipient"]).all()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda self, record: [record.kind], "must each return a str"),
        (lambda self, record: "", "is empty or varies"),
        (lambda self, record: "x " * record.cells.index(record.cause) + "y", "varies in length"),
        (lambda self, record: "\ud800", "cannot be printed"),
        (lambda self, record: "{name9}", "no variable 9"),
    ],
)
def test_a_faulty_format_is_refused_before_anything_is_written(write, message, tmp_path):
    with pytest.raises(EvtypeError, match=message):
        evtype.train(
            tmp_path / "run", settings={"prompt": type("Bad", (Format,), {"record": write})()}
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda e: replace(e, target=e.target - 1), "target must be a whole number"),
        (lambda e: replace(e, target=e.target + 5), "from 0 to 4"),
        (lambda e: replace(e, target=e.target / 1), "whole number"),
        (
            lambda e: replace(e, kind=np.where(e.is_passive, "seen", e.kind)),
            "Unknown kind of record 'seen'",
        ),
        (lambda e: replace(e, kind=e.kind[:, ::-1]), "fits its target"),
        (lambda e: e.kind.fill("passive") or e, "fits its target"),
    ],
)
def test_an_invalid_record_is_refused(edit, message):
    with pytest.raises(EvtypeError, match=message):
        evtype.score("obs_probe", conditions=edit, n_worlds=1)


def test_a_records_kind_follows_an_edit_of_its_target():
    (batch,) = Battery(n_worlds=1, n_rep=1).batches()
    assert batch.evidence.kind[0].tolist() == ["passive"] * 4 + ["experiment"] * 2
    assert (
        under("swap_tags", batch.evidence).kind[0].tolist() == ["experiment"] * 4 + ["passive"] * 2
    )
    assert set(under(lambda e: e.target.fill(-1) or e, batch.evidence).kind.flat) == {"passive"}


def test_a_stored_format_shows_itself_and_refuses_what_it_cannot_do(run):
    assert "'set a +2 : -1=b +2=a ;'" in repr(run.config.prompt)
    assert "query_first" not in repr(run.config.prompt)
    assert "set a +2 : -1=b" in evtype.report(run).read_text("utf-8")
    stored = run.path / "run.json"
    for settings, message in [
        ({"prompt.order": "published"}, "drop your format"),
        ({"prompt.order": "query_first"}, "drop your format"),
        ({"worlds.names": 6}, "the script that has its class"),
        ({"prompt": "mine.Ragged"}, "as an instance in Python"),
        ({"prompt": Ragged(), "prompt.digits": 2}, r"Ragged\(digits=2\)"),
    ]:
        with pytest.raises(EvtypeError, match=message):
            configure(None, stored, settings)
    dropped = configure(None, stored, {"prompt.order": "name", "prompt.templates": []})
    assert dropped.prompt == Format(order="name")


def test_a_sweep_tells_formats_apart():
    formats = [Ragged(), Ragged(digits=2), Format(), Ragged().as_data(2), Ragged().as_data(3)]
    cells = [*combinations({"prompt": formats}, {})]
    assert cells[:3] == ["prompt=Ragged", "prompt=Ragged-digits=2", "prompt=Format"]
    assert len(cells) == 5
