"""The folder of `circuit` or `subspace`: its tables, its notes, and the page made from them."""

import json
from pathlib import Path

import pandas as pd

from evtype.drawing.saving import PAGE_FILE
from evtype.errors import EvtypeError
from evtype.files import check_output, write_text
from evtype.reporting.plots import read_result
from evtype.results import read_table, write_table

CIRCUIT, SUBSPACE, NOTES, PAGE = "circuit.json", "subspace.json", "notes.json", "report.html"
COUNTS = ["n_edges", "layer", "rows", "head", "rank"]


def write_folder(folder: Path, name: str, notes: list[str], **tables: pd.DataFrame) -> None:
    for title, table in tables.items():
        write_table(table, folder / f"{title}.csv", digits=6)
    write_text(folder / NOTES, json.dumps({"name": name, "notes": notes}, indent=2) + "\n")
    write_text(check_output(folder / PAGE, PAGE_FILE), render(folder))


def read_saved(folder: Path, title: str) -> pd.DataFrame:
    table = read_table(folder / f"{title}.csv")
    measures = table.select_dtypes("number").columns.drop(COUNTS, errors="ignore")
    return table.astype(dict.fromkeys(measures, float))  # A column of 0s and 1s reads as whole.


def read_notes(folder: Path) -> tuple[str, list[str]] | None:
    """The model's name, and the notes on how it was analysed."""
    try:
        about = json.loads((folder / NOTES).read_text(encoding="utf-8-sig"))
        name, notes = about["name"], about["notes"]
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, RecursionError):
        name = notes = None
    if not isinstance(name, str) or not isinstance(notes, list):
        raise EvtypeError(f"{folder / NOTES} is damaged; delete it, and run its command again.")
    return name, notes


def finished_notes(folder: Path) -> list[str] | None:
    """The page is written last, so a folder that has one needs no more work."""
    about = read_notes(folder) if (folder / PAGE).is_file() else None
    return about and about[1]


def render(folder: Path) -> str:
    from evtype.reporting import circuit_page, subspace_page  # matplotlib is slow to import.

    if (about := read_notes(folder)) is None:
        raise EvtypeError(f"The search in {folder} did not finish; run its command again.")
    name, notes = about
    if (folder / SUBSPACE).is_file():
        return subspace_page.render(name, read_result(folder / "scores.csv"), notes)
    edges, curve = (read_result(folder / f"{title}.csv") for title in ("edges", "faithfulness"))
    return circuit_page.render(name, edges, curve, notes)
