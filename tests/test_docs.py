"""Run each page's examples in order, in one empty folder.

Commands are shrunk to a few steps and worlds, and get stand-ins for a cluster and for downloads.
The experiments that pages name run in test_experiments.py.
"""

import importlib.util
import json
import re
import shlex
import shutil
import subprocess

import pytest
from typer.testing import CliRunner

import evtype
from evtype.cli import app
from evtype.commands.train import train
from evtype.patching import ioi
from experiments.benchmarks.inputs import cladder_entries
from tests.helpers import ROOT, TINY, TORCHRUN, flags
from tests.stand_ins import stand_in_for_slurm, tiny_model

PAGES = [
    "README.md",
    "CHANGELOG.md",
    "tokenizer/README.md",
    *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md"))),
]
BLOCK = re.compile(r"(?:`([\w.]+)`\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
SHORT = ["--set=training.steps=30", "--set=watch.worlds=1"]
SMALLEST = [*flags(TINY), "--set=training.steps=3", "--set=test_worlds.variables=2"]
# What is added to the first that is in the line.
SHRUNK = {
    "torchrun": SMALLEST,
    "runs/grid": SMALLEST,
    "evtype demo": [*flags(TINY), "--steps=3"],
    "evtype train": [*SHORT, "--set=training.batch=4"],
    # Long enough for there to be a switch.
    "evtype sweep": ["--set=training.steps=400", "--set=watch.worlds=1"],
    "evtype score": ["--n-worlds=2"],
    "evtype erase": ["--n-worlds=2"],
    "evtype weigh": ["--n-worlds=2"],
    "--pairs": [],
    "evtype patch HuggingFaceTB": ["--n-worlds=40", "--n-rep=1"],
    "evtype patch": ["--n-worlds=30"],
    "evtype circuit": ["--n-worlds=30", "--n-rep=1", "--n-random=0"],
    "evtype subspace": ["--n-worlds=8", "--steps=2"],
    "evtype cladder": ["--file=models.json"],
}


def train_briefly(*arguments, steps=None, **options):
    return train(*arguments, steps=steps and min(steps, 200), **options)


def run_line(line):
    words = shlex.split(line, comments=True)
    if words[:2] == ["python", "-m"]:
        assert importlib.util.find_spec(words[2]), line
    elif start := next((n + 1 for n, word in enumerate(words) if word.endswith("evtype")), 0):
        arguments = words[start:] + next((v for key, v in SHRUNK.items() if key in line), [])
        if words[0] == "torchrun":
            subprocess.run([*TORCHRUN, *arguments], check=True)
        else:
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, (line, result.output)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evtype, "train", train_briefly)
    shutil.copytree(ROOT / "worlds", "worlds")
    (tmp_path / "models.json").write_text(json.dumps(cladder_entries()))
    stand_in_for_slurm(tmp_path, monkeypatch, "gpu")
    tiny_model(tmp_path / "HuggingFaceTB/SmolLM2-135M-Instruct", initializer_range=1.0)
    if "openai-community/gpt2" in (text := (ROOT / page).read_text("utf-8")):
        words = text + " ".join(["", *ioi.NAMES, *ioi.PLACES, *ioi.THINGS, *ioi.TEMPLATES])
        tiny_model(
            tmp_path / "openai-community/gpt2", words=words, n_embd=24, n_layer=12, n_head=12
        )
    names = {}
    for file, language, code in BLOCK.findall(text):
        if file:
            (tmp_path / file).write_text(code, "utf-8")
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for line in code.splitlines():
                run_line(line)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_lead_somewhere(page):
    for link, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text("utf-8")
    ):
        target = (ROOT / page).parent / link if link else ROOT / page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles
            ], anchor


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/commands.md").read_text("utf-8")
    assert [name for name in evtype.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []
