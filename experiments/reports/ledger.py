"""Write the replication ledger from the saved tables."""

from collections import Counter, defaultdict
from functools import cache, partial
from math import inf, isnan
from pathlib import Path

import pandas as pd
from jinja2 import Environment, StrictUndefined

from evtype.files import write_text
from experiments import ROOT
from experiments.claims import CLAIMS, SOURCES
from experiments.lab import main

NOT_RUN = "not run at this scale"
# Runs that are meant to get little or no signal on interventional queries.
NEED_NOT_LEARN = ("none", "alpha-")


def verdict(low, high, holds, learned=True):
    if not learned or isnan(low):
        return "inconclusive"
    if holds[0] <= low and high <= holds[1]:
        # An interval that only touches zero does not show a direction.
        return "inconclusive" if 0 in (low, high) and 0 in holds else "replicates"
    return "differs" if high < holds[0] or low > holds[1] else "inconclusive"


def keys_of(where):
    table, measure, *pairs = where.split()
    return table, {"measure": measure, **dict(pair.split("=") for pair in pairs)}


def look_up(read, where):
    """The one row that `where` names, or None if it was not measured."""
    name, keys = keys_of(where)
    if (table := read(name)) is None:
        return None
    rows = table[(table[list(keys)].astype(str) == pd.Series(keys)).all(axis=1)]
    assert len(rows) <= 1, where
    return rows.iloc[0] if len(rows) else None


def number(value, digits=2):
    return "–" if isnan(value) else f"{round(value, digits) + 0.0:,.{digits}f}".replace("-", "−")


def interval(row):
    if row is None:
        return "–"
    size = max(abs(row["low"]), abs(row["high"]))
    digits = 0 if size > 50 else 3 if size < 0.15 else 2
    value, low, high = (number(row[key], digits) for key in ("value", "low", "high"))
    return value if row["low"] == row["high"] else f"{value} ({low} to {high})"


def _range(holds):
    low, high = (f"{bound:.2g}".replace("-", "−") for bound in holds)
    return (
        f"over {low}"
        if holds[1] == inf
        else f"under {high}"
        if holds[0] == -inf
        else f"{low} to {high}"
    )


def format_of(claim, scale):
    """The record format of the runs that measure a claim, if a GPT does."""
    table = claim.where.partition(" ")[0]
    if (
        not table
        or table == "floor"
        or scale not in claim.scales
        or table.startswith(("effects/", "graphs/"))
    ):
        return "–"
    return "published" if table.startswith("published/") or scale == "paper" else "query_first"


def judge(claim, scale, read):
    row = look_up(read, claim.where) if scale in claim.scales else None
    result = {
        "claim": claim,
        "format": format_of(claim, scale),
        "ours": interval(row),
        "range": _range(claim.holds) if claim.holds else "–",
    }
    if row is None:
        return {**result, "n": "–", "verdict": NOT_RUN}
    if claim.void:
        return {**result, "n": row["n"], "verdict": "not counted", "note": f" ({claim.void})"}
    runs = read("published/inventory" if claim.where.startswith("published/") else "inventory")
    unlearned = {
        name for name in runs["run"][~runs["learned"]] if not name.startswith(NEED_NOT_LEARN)
    }
    learned = not unlearned & set(keys_of(claim.where)[1].values())
    found = verdict(row["low"], row["high"], claim.holds, learned)
    return {
        **result,
        "n": row["n"],
        "verdict": found,
        "note": "" if learned else " (did not learn)",
    }


def render(results, scale):
    @cache
    def read(name):
        # At other scales one set of runs measures every claim.
        name = name if scale == "laptop" else name.removeprefix("published/")
        path = (results.parent if "/" in name else results) / f"{name}.csv"
        return pd.read_csv(path) if path.exists() else None

    inventory = read("inventory").set_index("run")
    sections = {title: [judge(c, scale, read) for c in claims] for title, claims in CLAIMS.items()}
    counts = defaultdict(Counter)
    for title, rows in sections.items():
        for each in rows:
            counts[SOURCES[title], each["format"]][each["verdict"]] += 1
    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["number"] = number
    row = partial(look_up, read)
    return environment.from_string(
        Path(__file__).with_suffix(".md.jinja").read_text("utf-8")
    ).render(
        scale=scale,
        sections=sections,
        counts=counts,
        inventory=inventory,
        read=read,
        ours=lambda where: interval(row(where)),
        percent=lambda where: "–" if row(where) is None else f"{row(where)['value']:.0%}",
    )


def run(lab):
    name = "replication.md" if lab.scale == "laptop" else f"replication-{lab.scale}.md"
    write_text(ROOT / "docs" / name, render(lab.results, lab.scale))


if __name__ == "__main__":
    main(run)
