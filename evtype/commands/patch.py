"""Patch a model's activations at every combination of some sites."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from evtype.drawing.saving import PICTURE
from evtype.errors import explained
from evtype.experiment.readers import is_public, with_steps
from evtype.experiment.run import open_gpt_run, run_name
from evtype.files import check_outputs
from evtype.patching.bench import Bench, check_variants, with_release
from evtype.patching.choosing import Choice, EditName
from evtype.patching.options import listed
from evtype.patching.pair_bench import PairBench
from evtype.patching.pair_file import PairsLike
from evtype.patching.runs import (
    PAIR_RELEASES,
    RELEASES,
    bench,
    every_world,
    refuse_given,
    require_passive,
)
from evtype.patching.stored import Subspace
from evtype.patching.task import Method, gaps_of, steps_of
from evtype.reporting import plots
from evtype.results import write_table
from evtype.runs.shipped import RunLike

type Numbers = int | Sequence[int] | Literal["each"] | None
LEARNED_ON = (
    "A subspace does too well on the prompts that it was learned on, and those are not left out "
    "here. Use new prompts, or the held-out figures of its scores.csv."
)


@explained()
def patch(
    run: RunLike,
    out: str | Path | None = None,
    *,
    pairs: PairsLike | None = None,
    hooks: str | Sequence[str] | None = None,
    layers: Numbers = None,
    rows: str | int | Sequence[str | int] | None = None,
    heads: Numbers = None,
    neurons: Numbers = None,
    into: str | Sequence[str] | None = None,
    edit: EditName | Callable[..., Any] = "transplant",
    donor: str | None = None,
    necessity: bool = False,
    source: str | None = None,
    dose: float | None = None,
    subspace: Subspace | str | Path | None = None,
    rank: int | None = None,
    method: Method = "exact",
    steps: int | None = None,
    snapshots: bool = False,
    plot: str | Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Edit each combination of hooks, layers, rows and heads in turn, and measure the release.

    Args:
        run: A run, or a Hugging Face causal language model by name or folder.
        out: A CSV file for the result, which has one row for each site and each world or pair.
        pairs: Your own prompts: a CSV or JSON Lines file, or a DataFrame, with the columns
            `clean, corrupt, answer, foil`. Without them the lab's worlds are patched.
        hooks: Such as `resid_pre`, `z` or `k+v`.
        layers: By default each.
        rows: Positions. For pairs an index, `last`, `each`, `all`, or the column of a span. For
            worlds a row set, such as `obs.outcome`.
        heads: Heads, or `each`. By default all heads are edited together.
        neurons: MLP neurons, or `each`.
        into: Receivers such as `L9H6.q` or `logits`. Only the direct path to them is patched.
        edit: `transplant`, `zero`, `mean`, `resample`, `knockout`, `steer`, or a function of the
            activation, or of it and the donor's.
        donor: For worlds: the condition that counts as a release of 1. By default `zero`.
        necessity: Patch the other way: corrupt into clean, or the original into the donor's run.
        source: The rows that a knockout hides.
        dose: How far to steer. By default 1.
        subspace: Make the edit only in this subspace, from `evtype.subspace`, or in its folder's.
        rank: Which of the subspace's ranks.
        method: `exact`, or an estimate: `gradient` or `integrated`.
        steps: How many gradients the method `integrated` takes for each layer. By default 2.
        snapshots: For a run's worlds: patch at step 0, at each snapshot and at the end.
        plot: A picture to write: .png, .pdf or .svg.
        **options: Those of `evtype.bench`, such as `metric`, `wording`, `among` and `n_worlds`.

    Example:
        evtype.patch("openai-community/gpt2", pairs="pairs.csv", hooks="z", heads="each")
    """
    kind = RELEASES if pairs is None else PAIR_RELEASES
    out, plot = check_outputs([pairs], (out, kind), (plot, PICTURE))
    steps_of(method, steps)
    choice = Choice(
        *map(listed, (hooks, layers, rows, heads, neurons, into)),  # type: ignore[arg-type]
        edit=edit,  # type: ignore[misc]
        source=source,
        dose=dose,
        subspace=Subspace.load(subspace) if isinstance(subspace, str | Path) else subspace,
        rank=rank,
    )
    if pairs is None:
        table = _on_worlds(
            run, choice, donor or "zero", necessity, snapshots, (method, steps), options
        )
    else:
        refuse_given({"donor": donor, "snapshots": snapshots or None}, "with --pairs")
        if choice.ablates:
            refuse_given(
                {"necessity": necessity or None},
                "here, since an ablation always edits the clean prompt",
            )
        chosen: PairBench = bench(run, pairs=pairs, **options)
        recipient = "clean" if necessity or choice.ablates else "corrupt"
        table = chosen.release(choice.variants(chosen, recipient), recipient, method, steps)
        table.attrs["notes"] = [*chosen.notes, *_if_backwards(table)]
    if subspace is not None:
        table.attrs.setdefault("notes", []).append(LEARNED_ON)
    table["arm"] = run_name(run)
    if out:
        write_table(table, out)
    if plot:
        plots.plot(table, plot)
    return table


def _if_backwards(table: pd.DataFrame) -> list[str]:
    is_lower = (table["metric_clean"] - table["metric_corrupt"]).mean() < 0
    note = "The corrupt prompts favour the answers more than the clean ones do. Are they swapped?"
    return [note] * bool(is_lower and table["metric"][0] in ("logit_diff", "log_prob"))


def _on_worlds(
    run: RunLike,
    choice: Choice,
    donor: str,
    necessity: bool,
    snapshots: bool,
    how: tuple[Method, int | None],
    options: dict[str, Any],
) -> pd.DataFrame:
    opened = None if is_public(run) else open_gpt_run(run)
    if opened is None:
        refuse_given({"snapshots": snapshots or None}, "for a public model")
    require_passive(run, donor)
    recipient, giver = (donor, "as_trained") if necessity else ("as_trained", donor)
    among = options.pop("among", "reversed")
    every = every_world(run, **options)
    # A fault in the sites is found before any world is scored.
    sites = replace(choice, edit="zero") if choice.edit == "mean" else choice
    check_variants(every, sites.variants(every, recipient), recipient, giver)
    chosen = Bench.choose(every.reader, every.battery, among, every.progress)
    if opened is None:
        # A public model's scan is slow, so a donor that changes nothing is refused before it.
        chosen.passes(gaps_of(chosen, donor), donor)

    def release(at: Bench) -> pd.DataFrame:
        slopes = at.slopes(choice.variants(at, recipient), recipient, giver, *how)
        return with_release(slopes, keep_all=snapshots)

    if opened is None or not snapshots:
        return release(chosen)
    device = str(chosen.network.device)
    return with_steps(
        (
            each.step,
            release(replace(chosen, reader=replace(chosen.reader, model=each.model(device)))),
        )
        for each in opened.over_training()
    )
