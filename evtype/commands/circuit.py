"""Find the edges that carry a behaviour, and test them on held-out worlds or pairs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from evtype.drawing.saving import PICTURE
from evtype.errors import explained
from evtype.experiment.run import run_name
from evtype.files import check_outputs
from evtype.patching.circuits import N_RANDOM, CircuitSearch
from evtype.patching.edge_file import graph_of, read_edges
from evtype.patching.graph import Graph
from evtype.patching.options import MAX_SEED, listed, require_whole
from evtype.patching.runs import refuse_given, searched_bench
from evtype.patching.searches import searching
from evtype.patching.task import Method, donor_in_words, steps_of
from evtype.reporting import plots
from evtype.reporting.search_folder import CIRCUIT, read_finished, write_folder
from evtype.runs.folder import digest
from evtype.runs.shipped import RunLike

HOW = {"exact": "exact patching", "gradient": "one gradient", "integrated": "integrated gradients"}


class Circuit(NamedTuple):
    """Every edge with its score, the faithfulness curve, and sentences that say what was done."""

    edges: pd.DataFrame
    faithfulness: pd.DataFrame
    notes: list[str]


@explained()
def circuit(
    run: RunLike,
    out: str | Path | None = None,
    *,
    donor: str | None = None,
    rows: str | Sequence[str] | None = None,
    method: Method | None = None,
    steps: int | None = None,
    edges: str | Path | pd.DataFrame | None = None,
    sizes: int | Sequence[int] | None = None,
    n_random: int = N_RANDOM,
    split_seed: int = 0,
    plot: str | Path | None = None,
    **options: Any,
) -> Circuit:
    """Score every edge on half of the worlds or pairs, and test the best on the other half.

    Args:
        run: A run, or a Hugging Face causal language model by name or folder.
        out: A folder for `edges.csv`, `faithfulness.csv` and `report.html`.
        donor: For worlds: the condition that edges outside the circuit are taken from. By default
            `zero`. For pairs it is the corrupt prompt.
        rows: Row sets that share no position. Each edge is split into these and the `rest`.
            With `edges`, the row sets that those were split by.
        method: `exact`, `gradient` or `integrated`. By default exact where that is affordable.
        steps: How many gradients the method `integrated` takes. By default 5.
        edges: Test these edges, in this order, and score none: a CSV file or a DataFrame with
            `sender, receiver`, such as an earlier `edges.csv`.
        sizes: The numbers of edges to test. By default about 16, from none to all.
        n_random: How many random circuits to test at each size.
        split_seed: The seed that decides what is held out, and draws the random circuits.
        plot: A picture of the curve to write: .png, .pdf or .svg.
        **options: Those of `evtype.bench`, such as `pairs`, `metric`, `among` and `n_worlds`.

    Example:
        evtype.circuit("obs_probe", "runs/circuit", rows=["obs.outcome", "query"]).faithfulness
    """
    (plot,) = check_outputs([options.get("pairs"), edges], (plot, PICTURE))
    method = "integrated" if method is None and steps is not None else method
    if method is not None:
        steps_of(method, steps)
    require_whole("--n-random", n_random, 0, 1000)
    require_whole("--split-seed", split_seed, 0, MAX_SEED)
    given, row_sets = None if edges is None else read_edges(edges), [*map(str, listed(rows))]
    if given is not None:
        refuse_given({"steps": steps, "method": method}, "with --edges")
    task = searched_bench(run, donor, options)
    shape = task.network.shape
    graph = Graph(shape, row_sets) if given is None else graph_of(given, shape, row_sets)
    row_sets = [*graph.row_sets]
    task.check_rows(row_sets)
    n_ranked = int(graph.exists.sum()) if given is None else len(graph.find(given))
    tested = graph.sizes(None if sizes is None else listed(sizes), n_ranked)
    settings = {"donor": donor, "rows": row_sets, "method": method, "steps": steps, "sizes": tested}
    settings |= {"n_random": n_random, "split_seed": split_seed}
    settings["edges"] = None if given is None else digest(given.to_csv())
    with searching(out, CIRCUIT, task, **settings) as folder:
        if folder and (saved := read_finished(folder, "edges", "faithfulness")):
            notes, (ranked, curve) = saved
            found = Circuit(ranked, curve, notes)
        else:
            search = CircuitSearch.of(task, donor, row_sets, split_seed)
            ranked = search.scores(method, steps) if given is None else given
            curve = search.faithfulness(ranked, tested, n_random)
            how = None if given is not None else HOW[method or search.usual_method]
            found = Circuit(ranked, curve, _notes(search, how))
            if folder:
                write_folder(folder, run_name(run), found.notes, edges=ranked, faithfulness=curve)
    if plot:
        plots.plot(found.faithfulness, plot)
    return found


def _notes(search: CircuitSearch, how: str | None) -> list[str]:
    task, n_edges = search.task, search.graph.exists.sum()
    units = f"{task.unit}s"
    n_aside = len(task.units) - len(search.scored_on) - len(search.held_out)
    return [
        f"{n_edges:,} edges were scored by {how} on {len(search.scored_on)} {units}."
        if how
        else f"The edges were listed by you, and not scored. The model has {n_edges:,}.",
        f"Circuits were tested on {len(search.held_out)} held-out {units}, with all other edges "
        f"taken from {donor_in_words(task, search.donor)}.",
        f"{n_aside} of {len(task.units)} {units} were set aside, as the donor barely changes their "
        "answer.",
        *task.notes,
    ]
