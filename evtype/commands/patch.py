"""Patch a run's activations at every combination of some sites."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from evtype.errors import EvtypeError, explained, require_one_of
from evtype.experiment.readers import with_steps
from evtype.experiment.run import open_gpt_run, run_name
from evtype.files import check_output
from evtype.patching import Site, edits, grid, mean_activations, row_types
from evtype.patching.bench import Bench, Method, with_release
from evtype.patching.runs import RELEASES, EditName, bench, require_passive
from evtype.results import write_table
from evtype.runs.shipped import RunLike
from evtype.settings import as_list, choices


@explained()
def patch(
    run: RunLike,
    out: str | Path | None = None,
    *,
    hooks: str | Sequence[str] | None = None,
    layers: int | Sequence[int] | None = None,
    rows: str | Sequence[str] | None = None,
    heads: int | Sequence[int] | Literal["each"] | None = None,
    edit: EditName = "transplant",
    donor: str = "zero",
    necessity: bool = False,
    source: str | None = None,
    dose: float | None = None,
    method: Method = "exact",
    snapshots: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """One row per world and site, also written to the CSV file `out` if that is given.

    Every combination of `hooks`, `layers`, `rows` and `heads` is edited in turn; by default the
    residual stream, the keys with the values, and their reading, by layer and row type.
    With `necessity`, the original run is patched into the donor's. `options` go to `bench`.
    With `snapshots`, the worlds that the finished run chooses are patched at every stored step.
    """
    opened = open_gpt_run(run)
    config = opened.config
    path = None if out is None else check_output(out, RELEASES)
    require_one_of("edit", edit, choices(EditName))
    for option, value, its_edit in [("dose", dose, "steer"), ("source", source, "knockout")]:
        if value is not None and edit != its_edit:
            raise EvtypeError(
                f"--{option} does nothing without --edit {its_edit}; add that, or leave it out."
            )
    if donor == "zero":
        require_passive(config)
    if edit == "knockout":
        usual_hooks, usual_rows = ["pattern"], ["query"]
    elif as_list(heads):
        usual_hooks, usual_rows = ["z"], ["all"]
    else:
        usual_hooks, usual_rows = ["resid_pre", "k+v", "read"], row_types(config.evidence)
    variants = partial(
        grid,
        as_list(hooks) or usual_hooks,
        as_list(layers) or range(config.model.layers),
        as_list(rows) or usual_rows,
        range(config.model.heads) if heads == "each" else as_list(heads) or [None],
    )
    sites = [each.site for each in edits.edits_of(variants(edits.Zero))]
    for site in sites:
        site.check(config.model)

    chosen = bench(run, **options)
    recipient, giver = (donor, "as_trained") if necessity else ("as_trained", donor)
    used = {site.hook for site in sites}

    def release(at: Bench) -> pd.DataFrame:
        means = mean_activations(at.reader, at.battery, used, recipient) if edit == "mean" else {}
        makers: dict[str, Callable[[Site], edits.Edit]] = {
            "transplant": edits.Transplant,
            "zero": edits.Zero,
            "mean": lambda site: edits.Mean(site, means),
            "resample": edits.Resample,
            "knockout": lambda site: edits.Knockout(site, "obs" if source is None else source),
            "steer": lambda site: edits.Steer(site, 1.0 if dose is None else dose),
        }
        slopes = at.slopes(variants(makers[edit]), recipient, giver, method)
        return with_release(slopes, keep_all=snapshots)

    device = str(chosen.reader.device)
    table = (
        with_steps(
            (
                each.step,
                release(replace(chosen, reader=replace(chosen.reader, model=each.model(device)))),
            )
            for each in opened.over_training()
        )
        if snapshots
        else release(chosen)
    )
    table["arm"] = run_name(opened)
    if path:
        write_table(table, path)
    return table
