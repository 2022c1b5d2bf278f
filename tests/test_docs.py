"""Run each page's examples in order, in one empty folder.

Commands are shrunk to a few steps and worlds. Those that need a cluster, a download or minutes of
work are only parsed.
"""

import importlib.util
import re
import shlex
import shutil

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from evtype.cli import app
from tests.helpers import ROOT

PAGES = [
    "README.md",
    "tokenizer/README.md",
    *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md"))),
]
BLOCK = re.compile(r"(?:`([\w.]+)`\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
SHORT = ["--set=training.steps=30", "--set=watch.worlds=1"]
SHRUNK = {
    "train": [*SHORT, "--set=training.batch=4"],
    "sweep": ["--set=training.steps=400", "--set=watch.worlds=1"],  # So that there is a switch.
    "score": ["--n-worlds=4"],
    "erase": ["--n-worlds=2"],
    "patch": ["--n-worlds=30"],
    "dissect": ["--n-worlds=12"],
}
ONLY_PARSED = re.compile(
    r"torchrun|--slurm|cladder|HuggingFaceTB/|gpt2|evtype demo|evidence.type=obs,probe"
)


def run_line(line):
    words = shlex.split(line, comments=True)
    if words[:2] == ["python", "-m"]:
        assert importlib.util.find_spec(words[2]), line
    elif start := next((n + 1 for n, word in enumerate(words) if word.endswith("evtype")), 0):
        name, *rest = words[start:]
        if ONLY_PARSED.search(line):
            get_command(app).commands[name].make_context(name, rest)
        else:
            result = CliRunner().invoke(
                app, [name, *rest, *SHRUNK.get(name, [])], catch_exceptions=False
            )
            assert result.exit_code == 0, (line, result.output)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "worlds", "worlds")
    names = {}
    for file, language, code in BLOCK.findall((ROOT / page).read_text("utf-8")):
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
