"""Redraw every figure from the saved tables, by running the notebooks in figures/."""

import nbformat
from nbclient import NotebookClient

from experiments import ROOT

FOLDER = ROOT / "figures"
TOUR = FOLDER / "lens_tour.ipynb"  # It runs a model, and draws no figure.
NOTEBOOKS = sorted(set(FOLDER.glob("*.ipynb")) - {TOUR})


def execute(paths, folder=FOLDER):
    """One kernel runs them all, cleared in between, since starting one takes most of the time."""
    clear = [nbformat.v4.new_code_cell("%reset -f") for _ in paths]
    cells = [
        cell
        for path, fresh in zip(paths, clear, strict=True)
        for cell in (fresh, *nbformat.read(path, 4).cells)
    ]
    NotebookClient(nbformat.v4.new_notebook(cells=cells), kernel_name="python3").execute(cwd=folder)


if __name__ == "__main__":
    execute(NOTEBOOKS)
