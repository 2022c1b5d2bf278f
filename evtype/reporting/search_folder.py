"""The folder of `circuit` or `subspace`: its tables, its notes, and the page made from them."""

import json
from pathlib import Path

import pandas as pd

from evtype.drawing.saving import PAGE_FILE
from evtype.errors import EvtypeError
from evtype.files import check_output, write_text
from evtype.reporting.plots import read_result
from evtype.results import write_table
lazy from evtype.reporting import circuit_page, subspace_page

CIRCUIT, SUBSPACE, NOTES, PAGE = "circuit.json", "subspace.json", "notes.json", "report.html"
LABELS = ("sender", "receiver", "n_edges", "hook", "layer", "rows", "head", "rank", "search")
COLUMNS = {
    "edges": ["sender", "receiver", "score"],
    "faithfulness": ["n_edges", "faithfulness"],
    "scores": ["rank", "search", "explained"],
}


def write_folder(folder: Path, name: str, notes: list[str], **tables: pd.DataFrame) -> None:
    for title, table in tables.items():
        write_table(table, folder / f"{title}.csv", digits=6)
    write_text(folder / NOTES, json.dumps({"name": name, "notes": notes}, indent=2) + "\n")
    write_text(check_output(folder / PAGE, PAGE_FILE), render(folder))


def read_notes(folder: Path) -> tuple[str, list[str]] | None:
    """The model's name, and the notes on how it was analysed."""
    try:
        about = json.loads((folder / NOTES).read_text(encoding="utf-8-sig"))
        name, notes = about["name"], about["notes"]
    except FileNotFoundError:
        return None
    except ValueError, KeyError, TypeError, RecursionError:
        name = notes = None
    if not isinstance(name, str) or not isinstance(notes, list):
        raise EvtypeError(f"{folder / NOTES} is damaged; delete it, and run its command again.")
    return name, notes


def read_finished(folder: Path, *titles: str) -> tuple[list[str], list[pd.DataFrame]] | None:
    """The notes and these tables, if nothing is missing. The page is the last file written."""
    paths = [folder / f"{title}.csv" for title in titles]
    if not all(path.is_file() for path in (*paths, folder / PAGE)):
        return None
    about = read_notes(folder)
    return about and (about[1], [_read_saved(path) for path in paths])


def _read_saved(path: Path) -> pd.DataFrame:
    try:
        table = read_result(path)
        measures = [name for name in table if name not in LABELS]
        if len(table) and {*COLUMNS[path.stem]} <= {*table}:
            return table.astype(dict.fromkeys(measures, float))  # 0s and 1s would read as whole.
    except ValueError:
        pass
    raise EvtypeError(f"{path} is damaged; delete it, and run its command again.")


def render(folder: Path) -> str:
    if (about := read_notes(folder)) is None:
        raise EvtypeError(f"The search in {folder} did not finish; run its command again.")
    name, notes = about
    if (folder / SUBSPACE).is_file():
        return subspace_page.render(name, read_result(folder / "scores.csv"), notes)
    edges, curve = (read_result(folder / f"{title}.csv") for title in ("edges", "faithfulness"))
    return circuit_page.render(name, edges, curve, notes)
