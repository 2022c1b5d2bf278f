"""Patching a user's own pairs: rows, metrics, edits and refusals."""

import gc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import bootstrap
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

import evtype
from evtype import EvtypeError
from evtype.cli import app
from evtype.models import hub
from evtype.patching import Apply, Mean, PairBench, PairMeans, Resample, Site, Transplant, grid
from evtype.patching.cache import Trace
from tests.patching.stock import Stock, letter_tokenizer, save_family

PAIRS = pd.DataFrame(
    [
        ["Bo met Cy, so", "Bo met Di, so", " x", " y", "Cy"],
        ["Ed, Eddy, Flo", "Al, Eddy, Flo", "p", "q", "Ed"],
        ["I saw Gus go by it", "I saw Hal go by it", " an ox", "yes", "Gus"],
        ["Jo ran", "Vi ran", "a", " b", "Jo"],
        ["we met Lu, so", "we met Mo, so", " u", " v", "Lu"],
        ["go to Ike now", "go to Zoe now", "1", "2", "Ike"],
    ],
    columns=["clean", "corrupt", "answer", "foil", "who"],
)
SCAN = {"hooks": ["resid_pre", "z"], "rows": ["who", "last", "all"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("pairs"), "llama", max_position_embeddings=40)


@pytest.fixture(scope="module")
def bench(folder):
    return evtype.bench(folder, pairs=PAIRS, min_gap=0)


@pytest.fixture(scope="module")
def stock(folder):
    return Stock(folder)


def log_chances(stock, prompt, ending, donor=None, site=("z", 0), at=slice(None)):
    """From a whole run on the prompt with this ending, in which the site is the donor's."""
    edits = {}
    if donor is not None:
        theirs = stock.run([*donor.tolist(), *ending[:-1]])[1][site]
        edits[site] = lambda x: x.index_put_((torch.arange(len(x))[at],), theirs[at])
    logits, _ = stock.run([*prompt.tolist(), *ending[:-1]], edits)
    return logits[len(prompt) - 1 :].log_softmax(-1)


@pytest.mark.parametrize("metric", ["logit_diff", "log_prob", "kl"])
@pytest.mark.parametrize("rows", ["all", "last"])
def test_metrics_of_whole_answers_equal_full_recomputation(bench, stock, metric, rows):
    table = PairBench.of(bench.model, PAIRS, metric, 0).release([Transplant(Site("z", 0, rows))])
    for pair, row in zip(bench.pairs, table.itertuples(), strict=True):
        at = slice(None) if rows == "all" else [len(pair.clean) - 1]
        answer, foil = (
            log_chances(stock, pair.corrupt, e, pair.clean, at=at) for e in (pair.answer, pair.foil)
        )
        clean = log_chances(stock, pair.clean, pair.answer)
        right, wrong = (
            chances[range(len(ids)), ids].sum()
            for chances, ids in ((answer, pair.answer), (foil, pair.foil))
        )
        kl = torch.nn.functional.kl_div(answer, clean, reduction="sum", log_target=True)
        expected = {"logit_diff": right - wrong, "log_prob": right, "kl": kl}[metric]
        assert row.metric_patched == pytest.approx(float(expected), abs=1e-4)
        gap = row.metric_clean - row.metric_corrupt
        assert row.release == pytest.approx((row.metric_patched - row.metric_corrupt) / gap)
    assert [len(pair.answer) for pair in bench.pairs] == [2, 1, 4, 1, 2, 1]


def test_a_metric_of_your_own(folder):
    def by_hand(logits, pairs):
        answer, foil = ([ids[0] for ids in pairs[name]] for name in ("answer_ids", "foil_ids"))
        return logits[range(len(logits)), answer] - logits[range(len(logits)), foil]

    single = PAIRS.iloc[[1, 5]]
    own, usual = (evtype.patch(folder, pairs=single, metric=m) for m in (by_hand, "logit_diff"))
    np.testing.assert_allclose(own["metric_patched"], usual["metric_patched"], atol=1e-5)
    bare = evtype.patch(
        folder, pairs=PAIRS[["clean", "corrupt"]], metric=lambda x: x[:, 7], rows="all"
    )
    np.testing.assert_allclose(bare["release"], 1)
    with pytest.raises(EvtypeError, match="one number for each pair"):
        evtype.patch(folder, pairs=PAIRS, metric=lambda logits: logits.sum())


@pytest.mark.parametrize(
    ("template", "options"),
    [("$A", {}), ("<s> $A </s>", {"padding_side": "left", "pad_token": "</s>"})],
)
def test_a_pairs_result_is_the_same_alone_and_in_any_batch(template, options, tmp_path):
    save_family(tmp_path, "gpt2", letter_tokenizer(template, **options))
    every, variants = (
        evtype.bench(tmp_path, pairs=PAIRS, min_gap=0),
        grid(["resid_pre", "z"], [0, 1], ["who", "2"]),
    )
    together = every.release(variants).set_index(["pair", "variant"])["metric_patched"]
    for n in PAIRS.index:
        alone = every.only([n]).release(variants)["metric_patched"]
        np.testing.assert_allclose(alone, together[n], atol=1e-5)
    ids = AutoTokenizer.from_pretrained(tmp_path)(PAIRS["clean"][1])["input_ids"]
    assert every.pairs[1].clean.tolist() == [each for each in ids if each != 1]
    logits = AutoModelForCausalLM.from_pretrained(tmp_path)(
        torch.tensor(every.pairs[1].clean[None])
    ).logits
    expected = logits[0, -1, every.pairs[1].answer] - logits[0, -1, every.pairs[1].foil]
    assert every.only([1]).release(variants)["metric_clean"][0] == pytest.approx(
        expected.item(), abs=1e-4
    )


def test_each_gives_every_position_of_every_pair_with_its_token(folder, bench):
    table = evtype.patch(folder, pairs=PAIRS, layers=1, min_gap=0)
    for pair in bench.pairs:
        own = table[table["pair"] == pair.number]
        assert own["rows"].tolist() == [*map(str, range(len(pair.clean)))]
        assert "".join(token[1:-1] for token in own["token"]) == pair.texts["clean"]
    summary = evtype.summarise_release(table)
    assert summary["token"].tolist()[::17] == ["(varies)", "'t'"] and summary["pairs"][17] == 1
    assert list(table)[:5] == ["pair", "hook", "layer", "rows", "release"]


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        ("who", "Ed"), ("WHO:end", "d"), ("changed", "Ed"), ("0+-2", "El"), ("last", "o"),
        ("comma:2", ","), ("comma:all", ",,"), ("prompt.who.1", "d"),
    ],
)  # fmt: skip
def test_rows(bench, rows, text):
    pair = PairBench.of(bench.model, PAIRS.assign(comma=",")).pairs[1]
    assert "".join(np.array([*pair.texts["clean"]])[pair.select(rows)]) == text


def test_both_directions_are_on_one_scale(folder):
    options = {"pairs": PAIRS, "layers": 1, "rows": ["all", "0"], "min_gap": 0}
    for necessity, expected in ((False, [1, 0]), (True, [0, 1])):
        table = evtype.patch(folder, necessity=necessity, **options).query("pair == 0")
        assert table["release"].tolist() == pytest.approx(expected)
    zeroed, by_function = (
        evtype.patch(folder, edit=e, **options) for e in ("zero", lambda x: 0 * x)
    )
    assert set(zeroed["recipient"]) == {"clean"}
    np.testing.assert_allclose(zeroed["release"], by_function["release"], atol=1e-4)


@pytest.mark.parametrize("rows", ["who", "last"])
def test_means_and_resampling_take_the_same_rows_of_other_pairs(bench, stock, rows):
    some, site = bench.only([0, 2, 4, 5]), Site("mlp_out", 0, rows)
    table = some.release([Mean(site, PairMeans(some, [site])), Resample(site)])
    pair, at = some.pairs[3], some.pairs[3].select(rows).nonzero()[0]  # "Ike" has three tokens.

    def taken(other, prompt):
        theirs = other.select(rows).nonzero()[0].tolist()
        theirs = ([theirs[0]] * len(at) + theirs)[-len(at) :]
        return stock.run(getattr(other, prompt).tolist())[1]["mlp_out", 0][theirs]

    values = sum(taken(each, "corrupt") for each in some.pairs) / 4, taken(some.pairs[0], "clean")
    for got, value in zip(table.query("pair == 5")["metric_patched"], values, strict=True):
        edit = {("mlp_out", 0): lambda x, value=value: x.index_put((torch.tensor(at),), value)}
        logits, _ = stock.run(pair.clean.tolist(), edit)
        assert got == pytest.approx(
            float(logits[-1, pair.answer] - logits[-1, pair.foil]), abs=1e-4
        )
    everywhere = Site("z", 1, head=1)
    ragged = bench.release([Mean(everywhere, PairMeans(bench, [everywhere])), Resample(everywhere)])
    assert ((ragged["release"] - 1).abs() > 1e-4).all() and set(ragged["recipient"]) == {"clean"}
    with pytest.raises(EvtypeError, match="recipient="):
        bench.release([Resample(site), Transplant(site)])


def test_a_knockout_can_hide_the_first_token_if_it_is_no_bos(folder):
    options = {"edit": "knockout", "source": "changed", "rows": "all", "min_gap": 0}
    blind = evtype.patch(folder, pairs=PAIRS.iloc[[3]], layers=1, **options)
    assert abs(blind["release"][0] - 1) > 1e-3 and np.isfinite(blind["release"][0])


def test_estimates_for_every_neuron_add_up_to_the_layers(folder):
    options = {"pairs": PAIRS, "layers": 0, "method": "integrated", "min_gap": 0}
    each = evtype.patch(folder, neurons="each", **options).groupby("pair")["release"].sum()
    whole = evtype.patch(folder, hooks="mlp_out", rows="all", **options)["release"]
    np.testing.assert_allclose(each, whole, rtol=1e-3, atol=1e-3)
    # Integrated gradients are complete: all of the input accounts for all of the change.
    complete = evtype.patch(folder, hooks="resid_pre", rows="all", steps=200, **options)
    gap = complete["metric_clean"] - complete["metric_corrupt"]
    np.testing.assert_allclose(complete["release"] * gap, gap, atol=0.01)


def test_pairs_with_one_metric_are_set_aside_and_counted(folder):
    pairs = pd.concat([PAIRS, PAIRS[:1].assign(corrupt=PAIRS["clean"])])
    table = evtype.patch(folder, pairs=pairs, heads=0, layers=0, min_gap=1e-4)
    assert table["pair"].tolist() == [*range(6)] and set(table["pairs_set_aside"]) == {1}
    with pytest.raises(EvtypeError, match="same metric"):
        evtype.patch(folder, pairs=pairs[-1:])


def test_intervals_are_bootstraps_over_pairs():
    release = np.random.default_rng(0).exponential(size=60)
    table = pd.DataFrame(
        {"pair": range(60), "hook": "z", "release": release, "metric_patched": release}
    )
    table = table.assign(metric_corrupt=0.0, metric_clean=1.0)
    (found,) = evtype.summarise_release(table).itertuples()
    expected = bootstrap([release], np.mean, method="percentile", rng=1).confidence_interval
    assert (found.release_low, found.release_high) == pytest.approx(expected, abs=0.03)
    assert evtype.summarise_release(table[:4])["release_low"].isna().all()


def test_a_failing_function_leaves_the_model_as_it_was(bench):
    before = bench.release([Transplant(Site("z", 0))])
    with pytest.raises(ZeroDivisionError):
        bench.release(
            [
                Apply(
                    Site("neurons", 0), lambda x: bench.release([Transplant(Site("q", 1))]) is 1 / 0
                )
            ]
        )
    pd.testing.assert_frame_equal(bench.release([Transplant(Site("z", 0))]), before)


@pytest.mark.parametrize("method", ["exact", "integrated"])
def test_a_chunks_activations_are_freed_without_the_collector(bench, method):
    gc.collect()
    before = sum(type(each) is Trace for each in gc.get_objects())
    gc.disable()
    try:
        bench.release(grid(["z", "k+v"], [0]), method=method)
        bench.release([Resample(Site("z", 0))])
        assert sum(type(each) is Trace for each in gc.get_objects()) == before
    finally:
        gc.enable()


def test_a_run_reads_pairs_in_its_own_symbols():
    clean, corrupt = (f"<do> a +2 b {y} <ask> a +2 b" for y in ("+3", "-3"))
    pairs = [{"clean": clean, "corrupt": corrupt, "answer": "+3", "foil": " -3", "y": "+3"}]
    table = evtype.patch("probe", pairs=pairs, layers=0, rows=["y", "last"])
    folder = evtype.pretrained("probe") / "model"
    tokenizer = AutoTokenizer.from_pretrained(folder)
    logits = AutoModelForCausalLM.from_pretrained(folder)(
        tokenizer(clean, return_tensors="pt")["input_ids"]
    ).logits
    plus, minus = logits[0, -1, tokenizer.convert_tokens_to_ids(["+3", "-3"])].tolist()
    assert table["metric_clean"][0] == pytest.approx(plus - minus, abs=1e-4)
    assert table["release"].tolist() == [1, 0]
    with pytest.raises(EvtypeError, match=r"Pair 0 .*'Mary' is not a symbol"):
        evtype.patch("probe", pairs=[pairs[0] | {"answer": "Mary"}])


def changed(**cells):
    pairs = PAIRS.copy()
    pairs.loc[3, list(cells)] = list(cells.values())
    return {"pairs": pairs}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            changed(corrupt="Vic ran"),
            r"(?s)Pair 3 .* 5 tokens.* 6.*'J' 'o' ' ' 'r' 'an'.*'V' 'i' 'c'",
        ),
        (changed(answer=""), "Pair 3 .*answer is empty"),
        (changed(foil=None), "Pair 3 .*foil is empty"),
        (changed(foil="a"), "Pair 3 .*both 'a'"),
        (changed(who="Max") | {"rows": "who"}, "Pair 3 .*'Max', is not in"),
        (changed(clean="Jo Jo.", corrupt="Jo Al.") | {"rows": "who"}, "Pair 3 .*who:1 to who:2"),
        (changed(clean="x" * 41, corrupt="y" * 41), "Pair 3 .*42 tokens.*holds 40"),
        (changed(clean="x" * 10**6), "Pair 3 .*far more tokens"),
        ({"rows": "subject"}, "^Unknown rows 'subject'.*who"),
        ({"rows": 30}, "Pair 2 .*none of its 18 tokens"),
        ({"pairs": PAIRS.drop(columns="foil")}, "no column 'foil'"),
        ({"pairs": PAIRS[:0]}, "no pairs"),
        ({"metric": "accuracy"}, "logit_diff, log_prob, kl"),
        ({"donor": "zero"}, "--donor does nothing with --pairs"),
        ({"n_worlds": 5}, "--n-worlds does nothing with --pairs"),
        ({"layer": 1}, "Unknown keyword 'layer'; did you mean layers"),
        ({"edit": "steer", "dose": 10**30}, "not a number"),
        ({"hooks": 2}, "Unknown hook '2'"),
        ({"heads": [[0, 1]]}, "one whole number"),
        ({"edit": "mean", "hooks": "pattern"}, "equal lengths"),
        ({"steps": 3}, "--steps does nothing"),
        ({"edit": "zero", "necessity": True}, "--necessity does nothing"),
        ({"edit": "knockout"}, "--source"),
        ({"edit": lambda x: x[0]}, "must return a tensor"),
        ({"neurons": 24}, "0 to 23"),
        ({"into": "L2H0.q"}, "Unknown node 'L2H0.q'"),
        ({"into": "L1H0.q", "layers": 1}, "from L1H. to L1H0.q runs backwards"),
        ({"pairs": None, "metric": "kl"}, "--metric does nothing without --pairs"),
    ],
)
def test_bad_input_is_refused_before_the_scan(folder, options, message):
    seen = []
    with pytest.raises(EvtypeError, match=message):
        evtype.patch(
            folder, **{"pairs": PAIRS, **options}, progress=lambda *step: seen.append(step)
        )
    assert not any(done for _, done, _ in seen)


def test_what_does_not_fit_in_memory_is_refused(folder, bench, monkeypatch):
    monkeypatch.setattr(hub.psutil, "virtual_memory", lambda: SimpleNamespace(total=30_000))
    with pytest.raises(EvtypeError, match=r"needs about .* use a smaller model"):
        evtype.patch(folder, pairs=PAIRS)
    with pytest.raises(EvtypeError, match=r"Pair 2 .*18 tokens needs about"):
        bench.release([Transplant(Site("pattern", 0))])


def test_the_command_writes_a_table_and_a_picture_and_shows_progress(folder, tmp_path):
    PAIRS.to_csv(tmp_path / "pairs.csv", index=False)
    line = f"patch {folder} --pairs {tmp_path}/pairs.csv --head each --into logits,L1H0.q"
    for _ in range(2):  # An earlier result may be replaced.
        result = CliRunner().invoke(app, f"{line} --out {tmp_path}/a.csv --plot {tmp_path}/a.svg")
        assert "corrupt prompt was edited" in result.output, result.exception
    assert "In 2 pair(s), such as pair 1, the answer lacks a leading space" in result.output
    seen = []
    table = evtype.patch(
        folder,
        pairs=PAIRS,
        heads="each",
        into=["logits", "L1H0.q"],
        progress=lambda *s: seen.append(s[1:]),
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv")["release"], table["release"], 1e-6)
    assert table["sender"].unique().tolist() == [f"L{n}H{h}" for n in range(2) for h in range(4)]
    assert seen == sorted(seen) and seen[-1] == (48, 48) and len(set(seen)) > 4
    assert (tmp_path / "a.svg").stat().st_size
    with pytest.raises(EvtypeError, match="would overwrite"):
        evtype.patch(folder, tmp_path / "pairs.csv", pairs=tmp_path / "pairs.csv")


def test_attention_is_the_stock_models(folder, stock, tmp_path):
    table = evtype.show(folder, tmp_path / "a.png", text="a $b$", layers=1, heads=[2])
    ids = AutoTokenizer.from_pretrained(folder)("a $b$")["input_ids"]
    expected = stock.run(ids)[1]["pattern", 1][
        table["reader"].tolist(), 2, table["source"].tolist()
    ]
    np.testing.assert_allclose(table["weight"], expected, atol=1e-5)
    assert table["source_token"].iloc[-2] == "'b'"
    on_a_world = evtype.show("obs_probe", attention=True, layers=2)
    np.testing.assert_allclose(on_a_world.groupby(["head", "reader"])["weight"].sum(), 1, 1e-5)
