"""Redraw every figure from the saved tables, by running the notebooks in figures/."""

import nbformat
from nbclient import NotebookClient

from experiments import ROOT

FOLDER = ROOT / "figures"
TOUR = FOLDER / "lens_tour.ipynb"  # It runs a model, and draws no figure.
NOTEBOOKS = sorted(set(FOLDER.glob("*.ipynb")) - {TOUR})


def code(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def execute(paths, folder=FOLDER):
    """One kernel runs them all, cleared in between, since starting one takes most of the time."""
    cells = [
        nbformat.v4.new_code_cell(source) for path in paths for source in ("%reset -f", *code(path))
    ]
    NotebookClient(nbformat.v4.new_notebook(cells=cells), kernel_name="python3").execute(cwd=folder)


if __name__ == "__main__":
    execute(NOTEBOOKS)
