"""Learn the directions of a site that carry a stated change, and test them on held-out prompts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from evtype.drawing.saving import PICTURE
from evtype.errors import EvtypeError, explained, require_one_of
from evtype.experiment.run import run_name
from evtype.files import check_outputs
from evtype.patching.bench import Bench
from evtype.patching.options import MAX_SEED, listed, require_whole
from evtype.patching.runs import refuse_given, searched_bench
from evtype.patching.searches import searching
from evtype.patching.sites import Site
from evtype.patching.stored import FILE, Subspace, fingerprint
from evtype.patching.subspaces import STEPS, Hypothesis, find_subspaces
from evtype.patching.task import donor_in_words
from evtype.reporting import plots
from evtype.reporting.search_folder import SUBSPACE, read_finished, write_folder
from evtype.runs.shipped import RunLike
from evtype.scoring import LEAST_SQUARES


class Learned(NamedTuple):
    """The bases by rank, their held-out scores, and sentences that say what was done."""

    subspace: Subspace
    scores: pd.DataFrame
    notes: list[str]


@explained()
def subspace(
    run: RunLike,
    out: str | Path | None = None,
    *,
    hook: str = "resid_pre",
    layer: int | None = None,
    rows: str | int = "all",
    head: int | None = None,
    ranks: int | Sequence[int] | None = None,
    donor: str | None = None,
    hypothesis: Hypothesis = None,
    steps: int = STEPS,
    split_seed: int = 0,
    plot: str | Path | None = None,
    **options: Any,
) -> Learned:
    """Learn a subspace of a site whose interchange with the donor reproduces a stated change.

    Args:
        run: A run, or a Hugging Face causal language model by name or folder.
        out: A folder for `subspace.safetensors`, `scores.csv` and `report.html`.
        hook: The site's hook, such as `resid_pre` or `z`.
        layer: The site's layer. By default the middle one.
        rows: The site's positions, as for `patch`.
        head: One head of the site. By default all of them together.
        ranks: The numbers of dimensions to try. By default 1, 2, 4 and 8.
        donor: For worlds: the condition that the subspace is taken from. By default `zero`. For
            pairs it is the corrupt prompt.
        hypothesis: What states the change, in place of the donor's whole effect. For worlds it is
            a reader, or `ls_pooled`, `ls_probes` or `ls_passive`. For pairs it is the column that
            holds each pair's predicted change of the metric.
        steps: Steps of gradient descent.
        split_seed: The seed that decides what is held out, and draws the controls.
        plot: A picture of the scores to write: .png, .pdf or .svg.
        **options: Those of `evtype.bench`, such as `pairs`, `metric` and `n_worlds`. Here `among`
            is `all` by default.

    Example:
        evtype.subspace("cured", "runs/type", layer=1, donor="swap_tags").scores
    """
    (plot,) = check_outputs([options.get("pairs")], (plot, PICTURE))
    require_whole("--steps", steps, 0, 100_000)
    require_whole("--split-seed", split_seed, 0, MAX_SEED)
    refuse_given({"min_gap": options.get("min_gap")}, "here, since no pair is set aside")
    usual = {} if options.get("pairs") is not None else {"among": "all"}
    task = searched_bench(run, donor, usual | options)
    site = Site(hook, task.network.shape.layers // 2 if layer is None else layer, str(rows), head)
    if not (hypothesis is None or isinstance(hypothesis, str) or callable(hypothesis)):
        raise EvtypeError(
            f"Unknown hypothesis {hypothesis!r:.80}; give a reader, or a column of the pairs."
        )
    stated = hypothesis
    if isinstance(task, Bench) and isinstance(hypothesis, str):
        require_one_of("hypothesis", hypothesis, LEAST_SQUARES)
        stated = LEAST_SQUARES[hypothesis]
    settings = {
        "site": repr(site),
        "ranks": [*map(str, listed(ranks))],
        "donor": donor,
        "steps": steps,
    }
    with searching(
        out, SUBSPACE, task, hypothesis=hypothesis, split_seed=split_seed, **settings
    ) as folder:
        if folder and (folder / FILE).is_file() and (saved := read_finished(folder, "scores")):
            notes, (scores,) = saved
            result = Learned(Subspace.load(folder), scores, notes)
        else:
            found = find_subspaces(task, site, donor, stated, listed(ranks), steps, split_seed)
            name, units = getattr(hypothesis, "__name__", hypothesis), f"{task.unit}s"
            notes = [
                f"The subspace lies in {site.hook} of layer {site.layer}, at the positions "
                f"`{site.rows}`" + ("." if head is None else f", in head {head}."),
                f"The donor is {donor_in_words(task, donor)}, and the change to reproduce is "
                + (
                    "its whole effect on the answer."
                    if hypothesis is None
                    else f"what {name} predicts for it."
                ),
                f"It was learned on {found.n_learned_on} {units}, and tested on "
                f"{found.n_held_out} others.",
                f"Patching the whole site explains {found.whole_site:.2f} of that change.",
                *task.notes,
            ]
            result = Learned(
                Subspace(site, found.bases, fingerprint(task.network)), found.scores, notes
            )
            if folder:
                result.subspace.save(folder / FILE)
                write_folder(folder, run_name(run), notes, scores=found.scores)
    if plot:
        plots.plot(result.scores, plot)
    return result
