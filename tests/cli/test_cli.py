import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import evtype
from evtype.cli import app
from evtype.cli.options import parse_value
from tests.helpers import ROOT, TINY, cli, flags


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_help_imports_nothing_heavy():
    script = "import sys, evtype.cli; print({'torch', 'numpy', 'pandas'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_bad_input_gets_one_line_and_a_failing_exit(tmp_path):
    result = cli("score", tmp_path / "missing", "--out", tmp_path / "scores.csv")
    assert result.returncode == 1
    assert result.stderr.startswith("Error: There is no run") and result.stderr.count("\n") == 1


@pytest.mark.parametrize("command", ["score", "erase", "patch"])
def test_a_command_writes_what_its_python_call_returns(command, tmp_path):
    for _ in range(2):  # An earlier result may be replaced.
        invoke(command, "obs_probe", "--out", tmp_path / "out.csv", "--n-worlds=24")
    expected = getattr(evtype, command)("obs_probe", n_worlds=24).select_dtypes("number")
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "out.csv")[expected.columns], expected, check_dtype=False
    )


def test_several_runs_are_scored_into_one_table():
    conditions = ["as_trained", "erase_obs"]
    table = evtype.score(["obs_probe", "probe"], conditions=conditions, n_worlds=2)
    alone = [evtype.score("obs_probe", conditions=conditions, n_worlds=2)]
    alone.append(evtype.score("probe", n_worlds=2))
    pd.testing.assert_frame_equal(table, pd.concat(alone, ignore_index=True))
    printed = invoke("score", "obs", "paper_obs", "--n-worlds=2")
    assert "on 2 traps" in printed and "paper_obs" in printed and "floor" not in printed


def test_weigh_says_why_a_row_has_no_weight():
    assert invoke("weigh", "obs_probe", "--worlds=trap", "--n-worlds=2").count("too few") == 5


def test_the_other_commands_run(tmp_path):
    assert "finished, at step 4" in invoke(
        "train", "--out", tmp_path / "run", "--steps=4", "--snapshot=2", *flags(TINY)
    )
    assert "Parameters: 128,704" in invoke("train", "--dry-run")
    assert "false_effect" in invoke(
        "score", tmp_path / "run/snapshots/step-2", "--worlds=no_effect", "--n-worlds=2"
    )
    assert "report.html" in invoke("report", tmp_path / "run")
    assert "cells.csv" in invoke(
        "dissect",
        "obs",
        "--out",
        tmp_path / "tables",
        "--analysis=cells",
        "--n-worlds=8",
        "--among=all",
    )
    assert "if we set" in invoke(
        "show", "--worlds", ROOT / "worlds/treatment.toml", "--out", tmp_path / "w.png"
    )
    assert (tmp_path / "w.png").read_bytes().startswith(b"\x89PNG")


@given(st.text(max_size=12) | st.text("[]{},=\"'1a. ", max_size=12))
def test_any_flag_value_is_parsed_into_plain_data(text):
    assert parse_value(text) is not None


def test_flag_values_need_no_quotes_or_brackets():
    values = ["0.5", "True", "obs", "obs, probe", "[a,b]", "4,5", "[[4,5],[6]]", "{trap=1}"]
    expected = [0.5, True, "obs", ["obs", "probe"], ["a", "b"], [4, 5], [[4, 5], [6]], {"trap": 1}]
    assert list(map(parse_value, values)) == expected


def test_the_commands_of_the_lab_load_none_of_the_estimators(tmp_path):
    script = """
import sys, evtype
from evtype.cli import app
for line in ["train --out r --steps 2", "score r --n-worlds 2", "patch obs_probe --n-worlds 24"]:
    app(line.split(), standalone_mode=False)
print([name for name in sys.modules if name.startswith("evtype.effects")])"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert printed.splitlines()[-1] == "[]"


def test_a_command_that_loaded_the_compiler_exits_without_a_warning():
    script = "from evtype.startup import spare_the_collector as s; s(); import torch._dynamo"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""


def test_opening_a_partial_graph_run_does_not_import_the_compiler():
    script = "import sys, evtype; evtype.open_run('partial_graph')"
    script += "; print('torch._dynamo' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
