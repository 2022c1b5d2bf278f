"""Each picture shows the numbers of its table."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import evtype
from evtype import EvtypeError
from evtype.cli import app
from evtype.scoring import LEAST_SQUARES
from tests.helpers import ROOT
from tests.reporting import tables

pytestmark = pytest.mark.filterwarnings("error")
RESULTS = ROOT / "experiments/results"


def saved(name, by="run"):
    table = pd.read_csv(RESULTS / f"{name}.csv")
    return table[table[by] == table[by][0]].drop(columns=by)


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def cells(axes):
    return axes.images[0].get_array().filled(np.nan)


def line(axes, name):
    return next(each for each in axes.lines if each.get_gid() == name)


def bars(axes):
    """The two ends of each interval in a panel of dots."""
    return np.array([segment[:, 0] for segment in axes.collections[0].get_segments()])


@pytest.fixture(scope="module")
def scores():
    battery = evtype.Battery(n_worlds=12, n_rep=2)
    readers = {"$x$": LEAST_SQUARES["ls_pooled"]}
    return evtype.score_readers(readers, battery, ["as_trained", "erase_obs"])


def test_scores_show_their_verdicts_and_intervals(scores):
    verdicts, slopes = evtype.plot(scores).axes
    widths = [bar.get_width() for bar in verdicts.patches]
    summary = evtype.summarise(scores)
    assert widths == pytest.approx(summary[["hit", "flat", "reversed"]].to_numpy().T.ravel())
    assert ticks(verdicts.yaxis) == ["as trained", "passive erased"]
    assert "of $x$ on 12 traps" in verdicts.figure.get_suptitle()
    expected = evtype.estimates(scores).query("measure == 'ratio_true'")
    assert bars(slopes) == pytest.approx(expected[["low", "high"]].to_numpy())
    assert [bar.get_width() for bar in evtype.plot(summary).axes[0].patches] == widths


def test_a_slide_keeps_its_caption_and_the_numbers_of_narrow_shares():
    table = pd.DataFrame({"arm": ["a"], "hit": 0.885, "flat": 0.105, "reversed": 0.01})
    plain, slide = evtype.plot(table), evtype.plot(table, title="$x$", size=(14, 8))
    assert [text.get_text() for text in slide.axes[0].texts] == ["88.5%", "1%"]
    assert slide.get_suptitle().strip() == plain.get_suptitle()
    assert slide.texts[-1].get_text() == "$x$" and [*slide.get_size_inches()] == [14, 8]
    assert slide.axes[0].texts[0].get_fontsize() > 2 * plain.axes[0].texts[0].get_fontsize()
    for size in (9, (0, 1), (1920, 1080), ("a", "b"), (np.nan, 2)):
        with pytest.raises(EvtypeError, match="inches"):
            evtype.plot(table, size=size)


def test_steps_become_lines_and_a_reader_without_steps_a_level(scores):
    steps = [scores.assign(step=0, verdict="flat"), scores.assign(step=50)]
    axes = evtype.plot(pd.concat([*steps, scores.assign(arm="ls")])).axes[0]
    hit = evtype.summarise(scores)["hit"][1]
    assert line(axes, "$x$, passive erased").get_xydata().tolist() == [[0, 0], [50, hit]]
    assert line(axes, "ls, passive erased").get_ydata() == [hit, hit]


def test_cladder_shows_answers_against_truths_and_its_audit_each_measure(scores):
    table = scores.query("condition == 'as_trained'").assign(association=lambda t: t["corr"])
    (axes,) = evtype.plot(table).axes
    assert (axes.collections[0].get_offsets() == table[["slope_true", "slope"]].to_numpy()).all()
    gain = evtype.audit(table).iloc[0]
    assert f"gain {gain['value']:.2f}".replace("-", "−") in axes.get_title("left")
    assert bars(evtype.plot(evtype.audit(table)).axes[0]).tolist() == [[gain["low"], gain["high"]]]


def test_weights_survive_endless_intervals_and_gaps():
    table = pd.read_csv(RESULTS / "published/query_first_weights.csv")
    table.loc[0, "weight_high"] = np.inf
    axes = evtype.plot(table).axes[0]
    expected = table.query("arm == 'cured' and worlds == 'trap'")["weight"]
    assert line(axes, "cured").get_xdata().tolist() == expected.tolist()
    assert np.isfinite(bars(axes)).all()
    assert evtype.plot(table.assign(weight=np.nan)).axes[0].texts[0].get_text() == "no estimate"


def test_a_sweep_shows_its_finished_runs():
    table = pd.read_csv(ROOT / "tests/released/sweep/sweep.csv")
    failed = pd.DataFrame({"cell": ["seed=9"], "status": "failed"})
    axes = evtype.plot(pd.concat([table, failed])).axes[0]
    assert [bar.get_width() for bar in axes.patches[: len(table)]] == pytest.approx(table["hit"])
    graphs = failed.assign(status="finished", knowledge="right", nll=1.5)
    assert evtype.plot(graphs).axes[0].lines[0].get_xdata().tolist() == [1.5]
    tasks = {"task": [0, 1], "knowledge": "right", "nll": [1, 2], "squared_error": 1, "coverage": 1}
    assert evtype.plot(pd.DataFrame(tasks)).axes[0].lines[0].get_xdata().tolist() == [1.5]
    with pytest.raises(EvtypeError, match="No run of this sweep finished"):
        evtype.plot(failed)


def test_metrics_curves_and_effects():
    metrics = pd.read_csv(RESULTS / "reach/training.csv")
    figure = evtype.plot(SimpleNamespace(metrics=lambda: metrics))
    assert (figure.axes[1].lines[0].get_xydata() == metrics[["step", "loss"]].to_numpy()).all()
    curves = {"evidence": "both", "treatment": [0, 1], "outcome": [2, 3], "draw_error": 0.5}
    (axes,) = evtype.plot(pd.DataFrame(curves)).axes
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(3.98)
    rows = pd.DataFrame({"row": [1, 2, 3], "effect": [2.0, -1.0, np.nan]})
    assert evtype.plot(SimpleNamespace(rows=rows)).axes[1].lines[0].get_ydata().tolist() == [-1, 2]


@pytest.mark.parametrize(("recipient", "centre"), [("corrupt", 0), ("clean", 1)])
def test_a_map_of_heads_is_centred_on_no_effect(recipient, centre):
    table = tables.scan(recipient, layer=range(12), head=range(11))
    axes, *_, strongest = evtype.plot(table.sample(frac=1, random_state=0)).axes
    assert cells(axes) == pytest.approx(table["release"].to_numpy().reshape(12, 11).T)
    assert axes.images[0].norm(centre) == pytest.approx(0.5)
    top = table.loc[(table["release"] - centre).abs().idxmax()]
    assert ticks(strongest.yaxis)[0] == f"layer {top['layer']}, head {top['head']}"
    assert bars(strongest)[0].tolist() == [top["release_low"], top["release_high"]]
    written = {text.get_position(): text.get_text().replace("−", "-") for text in axes.texts}
    assert written[top["layer"], top["head"]] == f"{top['release']:.2f}" and len(written) <= 10


def test_positions_are_in_order_and_any_token_is_text(tmp_path):
    rows = ["last", "-1", *map(str, range(11, -1, -1))]
    tables.scan(layer=[0, 1], rows=rows).to_csv(tmp_path / "scan.csv", index=False)
    labels = ticks(evtype.plot(tmp_path / "scan.csv", tmp_path / "scan.pdf").axes[0].yaxis)
    assert [label.split()[-1] for label in labels] == [*map(str, range(12)), "-1", "last"]
    assert labels[2:6] == ["'$x$' 2", r"'$\\frac$' 3", "'<b>' 4", r"'\n' 5"]


def test_a_long_prompt_runs_across_and_its_strongest_cell_is_named():
    table = tables.scan(layer=range(3), rows=range(200))
    table.loc[401, "release"] = 5
    axes = evtype.plot(table).axes[0]
    assert cells(axes) == pytest.approx(table["release"].to_numpy().reshape(3, 200))
    assert (axes.texts[0].xy, axes.texts[0].get_text()) == ((1, 2), "' Mary' 1: 5.00")


def test_neurons_are_ranked_and_paths_are_drawn_by_sender():
    table = tables.scan(hook=["mlp"], neuron=range(3072))
    (axes,) = evtype.plot(table).axes
    assert np.abs(axes.lines[0].get_xdata()) == pytest.approx(table["release"].abs().nlargest(25))
    table = tables.scan(hook=["q"], layer=["9+10"], sender=tables.senders(2, 11))
    axes = evtype.plot(table).axes[0]
    assert ticks(axes.xaxis) == ["embed", "0", "1"] and ticks(axes.yaxis)[-2:] == ["10", "MLP"]
    assert cells(axes)[1:, 1:].T.ravel() == pytest.approx(table["release"][1:])


def test_a_patch_table_is_summarised_first():
    table = pd.DataFrame({"world": [0, 1] * 2, "layer": [0, 0, 1, 1], "release": [0, 0.5, 1, 2]})
    table = table.assign(hook="z", rows="obs", slope_recipient=0, slope_donor=1, slope_patched=1)
    assert cells(evtype.plot(table).axes[0]).tolist() == [[0.25, 1.5]]
    over = pd.concat([table.assign(step=0, release=0), table.assign(step=9)])
    assert line(evtype.plot(over).axes[0], "layer 1, passive").get_ydata().tolist() == [0, 1.5]


@pytest.mark.parametrize(
    ("name", "column"),
    [
        *((name, "release") for name in ("cells", "knockouts", "paths", "circuit", "steering")),
        ("controls", "kl_at_ends"),
        ("attention", "mass"),
        ("attribution", "estimate"),
        ("probes", "accuracy"),
        ("types", "shift"),
    ],
)
def test_every_value_of_a_dissection_is_drawn(name, column):
    table = saved(f"laptop/mechanism_{name}")
    drawn = set()
    for axes in evtype.plot(table).axes:
        drawn |= {value for image in axes.images for value in image.get_array().compressed()}
        drawn |= {y for each in axes.lines if each.get_gid() for y in each.get_ydata()}
        drawn |= {y for each in axes.collections for y in each.get_offsets()[:, 1]}
    assert set(table[column]) <= drawn


def test_attention_has_token_labels_or_becomes_tiles(tmp_path):
    table = tables.attention(1, 1, 12)
    table.to_csv(tmp_path / "weights.csv", index=False)
    axes = evtype.plot(tmp_path / "weights.csv", tmp_path / "weights.svg").axes[0]
    assert cells(axes)[table["reader"], table["source"]] == pytest.approx(table["weight"])
    assert ticks(axes.xaxis)[2:6] == ["$x$", r"$\frac$", "<b>", r"'\n'"]
    assert ticks(axes.yaxis)[7:10] == ["NA", "007", "' '"]
    table = tables.attention(5, 4, 3)
    places = 3 * table["layer"] + table["reader"], 3 * table["head"] + table["source"]
    assert cells(evtype.plot(table).axes[0])[places] == pytest.approx(table["weight"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"age": [1]}), "not a result that evtype can draw: its columns are age"),
        (tables.scan().head(0), "has no rows"),
        (tables.scan().assign(release="high"), "'high' in the column 'release'"),
        (pd.concat([tables.scan()] * 2), "a site twice"),
        (pd.concat([tables.attention(1, 1, 2)] * 2), "one prompt at a time"),
        (tables.edges(1, 1).assign(sender="H3"), "unknown node, 'H3'"),
        (tables.edges(1, 1).assign(sender="logits"), "runs backwards"),
        (tables.faithfulness(9, 2).drop(columns="removed_high"), "no column 'removed_high'"),
        (tables.subspace().assign(rank=np.inf), "finite number in each row of 'rank'"),
        (saved("laptop/mechanism_controls").assign(hit_worlds=1), "cannot be drawn"),
        ({"heads": tables.scan()}, "choose one"),
        ("missing.csv", "There is no file"),
        (ROOT / "figures/head_map.png", "cannot be read"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(table, message, tmp_path):
    with pytest.raises(EvtypeError, match=message):
        evtype.plot(table, tmp_path / "out.png")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["score", "erase", "weigh", "cladder", "sweep"])
def test_a_picture_of_someone_elses_is_refused_before_any_work(command, tmp_path):
    (mine := tmp_path / "mine.png").write_text("mine")
    given = ["--out", tmp_path / "sweep", "--grid=seed=0"] if command == "sweep" else ["obs_probe"]
    result = CliRunner().invoke(app, list(map(str, [command, *given, "--plot", mine])))
    assert "is not an earlier result" in str(result.exception)
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "name", "start"), [("score", "a.png", b"\x89PNG"), ("weigh", "a.PDF", b"%PDF")]
)
def test_a_command_draws_its_table_and_may_do_so_again(command, name, start, tmp_path):
    evtype.plot(tables.scan(), tmp_path / name)
    earlier = (tmp_path / name).read_bytes()
    getattr(evtype, command)("obs_probe", plot=tmp_path / name, worlds="trap", n_worlds=2, n_rep=1)
    assert earlier != (drawn := (tmp_path / name).read_bytes()) and drawn.startswith(start)


def test_matplotlib_is_imported_only_to_draw():
    script = "import sys, evtype.reporting.plots; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
