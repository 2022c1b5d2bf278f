"""Input past a stated limit is refused before it is worked on."""

import resource
import zipfile

import pytest

from evtype import EvtypeError, load_worlds
from evtype.effects.partial_graph.knowledge import read_knowledge
from evtype.effects.tables import sheets
from evtype.experiment.jobs import worker_devices
from tests.helpers import cli

NAMES = [f"v{n}" for n in range(400)]


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("v0 -> " * 3000 + "v1", NAMES, "line 1.*over 10,000 characters"),
        (f"{','.join(NAMES)} -/-> {','.join(NAMES)}\n" * 2, NAMES, "line 2.*200,000 pairs"),
        ("", NAMES * 2, "too wide"),
        ("\n" * 1_000_001, NAMES, "over 1,000,000 characters"),
    ],
    ids=["line", "pairs", "names", "length"],
)
def test_too_much_knowledge(text, names, message):
    with pytest.raises(EvtypeError, match=message):
        read_knowledge(text, names)


def test_a_toml_line_that_would_take_minutes_to_parse(tmp_path):
    (tmp_path / "w.toml").write_text("a." * 400_000 + "a = 1")
    with pytest.raises(EvtypeError, match="a line of over 10,000 bytes"):
        load_worlds(tmp_path / "w.toml")


def test_a_small_workbook_that_unpacks_to_a_huge_one(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_UNPACKED", 10**6)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet1.xml", "<c><v>1</v></c>" * 10**5)
    with pytest.raises(EvtypeError, match="over 1 MB once unpacked"):
        sheets.read_cells(tmp_path / "t.xlsx", ["y"])


def test_there_are_never_more_workers_than_jobs():
    assert worker_devices("cpu", n_jobs=2, workers=10**5) == ["cpu", "cpu"]


def test_running_out_of_memory_gets_one_line(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))

    words = ["train", "--out", tmp_path, "--device=cpu", "--set=training.batch=4000"]
    result = cli(*words, "--set=samples.draws=1", "--set=training.compile=false", preexec_fn=cap)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: There is not enough memory")
    assert result.stderr.count("\n") == 1
