"""The demo's report, from the tables that the demo saves."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from pydantic import ValidationError

from evtype.drawing.saving import render_page
from evtype.drawing.style import single
from evtype.errors import EvtypeError
from evtype.reporting import findings, published
from evtype.reporting.findings import MIXED, ScoreLookup
from evtype.reporting.patch_figures import draw_map
from evtype.reporting.score_figures import draw_verdicts
from evtype.reporting.tour import Tour
from evtype.reporting.words import CONDITION_NAMES
from evtype.reporting.world_figures import draw_do_curve, draw_graph, draw_passive
from evtype.results import read_table
from evtype.runs.folder import DEMO_FILES
from evtype.runs.shipped import SHIPPED_FOLDER
from evtype.scoring import read_scores, summarise, summarise_release

SCORES, PATCHING, ARMS, WEIGHTS, MIRROR, WORLD = DEMO_FILES
# What the shipped runs in the paper's format score, so that the page needs no model.
SHIPPED_SUMMARY = SHIPPED_FOLDER / "paper_summary.csv"
PAGE = "report.html"
ARM_NAMES = {"obs": "passive only", "obs_probe": "mixed", "probe": "probes only"}
ERASURES = ["as_trained", "erase_obs", "zero", "scramble", "cross", "double_probes"]
CONTROLS = ["as_trained", "swap_tags", "probes_first", "mirror"]
MAPS = {
    "resid_pre": "Residual stream",
    "k+v": "Keys and values",
    "read": "… read by later rows",
}


def read_tour(path: Path) -> Tour:
    try:
        return Tour.model_validate_json(path.read_bytes())
    except OSError, ValidationError:
        raise EvtypeError(
            f"{path} is missing or damaged; delete it and run the demo again."
        ) from None


def _releases(path: Path) -> pd.DataFrame:
    return summarise_release(read_table(path, ["hook", "rows"], ["layer", "release"]))


def render(folder: Path) -> str:
    table = read_scores(folder / SCORES)
    about = ["seed", "parameters", "steps", "seconds", "passive", "probes", "n_rep", "floor"]
    arms = read_table(folder / ARMS, ["arm"], [*about, "trap_worlds", "trap_queries"]).set_index(
        "arm"
    )
    patching = _releases(folder / PATCHING)
    # A demo of version 0.1.0 has neither of these.
    mirrored = _releases(folder / MIRROR) if (folder / MIRROR).exists() else None
    weighed = {}
    if (folder / WEIGHTS).exists():
        numbers = ["weight", "weight_low", "weight_high", "fit"]
        weighed["weight"] = findings.weight(read_table(folder / WEIGHTS, numbers=numbers))
    shipped = read_table(SHIPPED_SUMMARY, ["arm", "condition"]).set_index(["arm", "condition"])
    tour = read_tour(folder / WORLD)
    scores, summary = ScoreLookup(table), summarise(table).set_index(["arm", "condition"])
    _require_rows(folder, summary, arms)
    mixed = arms.loc[MIXED]

    def bars(arm: str, conditions: list[str], title: str) -> Figure:
        present = [name for name in conditions if (arm, name) in summary.index]
        shares = {CONDITION_NAMES[name]: summary.loc[arm, name] for name in present}
        figure = single(draw_verdicts, shares, size=(4.4, 0.8 + 0.36 * len(shares)))
        figure.suptitle(title, x=0.02, ha="left", fontsize=11)
        return figure

    beside: dict[str, Any] = {}
    for arm, name in ARM_NAMES.items():
        beside |= {
            name: summary.loc[arm, "as_trained"],
            f"{name}, shipped, paper's format": shipped.loc[f"paper_{arm}", "as_trained"],
            f"{name}, published": published.shares(arm),
        }
    readers = {MIXED: "The mixed model", "ls_pooled": "The pooled line"}
    return render_page(
        __package__,
        "demo.html",
        found={
            "reversal": findings.reversal(scores, mixed["floor"]),
            "release": findings.release(scores),
            "counts": findings.counts(scores, int(mixed["passive"]), int(mixed["probes"])),
            **weighed,
            "location": findings.location(patching, mirrored),
            "pooling": findings.pooling(scores),
            "type": findings.record_type(scores),
            "rarity": findings.rarity(mixed["trap_worlds"], mixed["trap_queries"]),
        },
        tour=tour,
        world=[
            single(draw, tour, size=(3.4, 3)) for draw in (draw_graph, draw_passive, draw_do_curve)
        ],
        arms_figure=single(
            draw_verdicts, beside, [name for name in beside if "," in name], size=(7, 3.6)
        ),
        erasure=[bars(arm, ERASURES, title) for arm, title in readers.items()],
        controls=[bars(arm, CONTROLS, title) for arm, title in readers.items()],
        maps=[
            single(draw_map, patching[patching["hook"] == hook], title=title, size=(3.3, 2.5))
            for hook, title in MAPS.items()
            if len(patching)
        ],
        arms=arms,
        arm_names=ARM_NAMES,
        condition_names=CONDITION_NAMES,
        summary=summary,
        patching=patching,
        published=published,
        shipped=shipped,
    )


def _require_rows(folder: Path, summary: pd.DataFrame, arms: pd.DataFrame) -> None:
    needed = [(arm, "as_trained") for arm in ARM_NAMES]
    needed += [
        (arm, name)
        for arm in (MIXED, "ls_pooled", "ls_probes")
        for name in (*CONTROLS, "erase_obs", "double_probes", "obs_2", "obs_8")
    ]
    for arm, condition in needed:
        if (arm, condition) not in summary.index or (arm in ARM_NAMES and arm not in arms.index):
            raise EvtypeError(
                f"The tables in {folder} have no rows for {arm} under {condition}; delete "
                f"{SCORES} and run the demo again, which will reuse its trained runs."
            )
