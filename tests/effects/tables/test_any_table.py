"""Any table, written in any supported way, gives its clean values or a refusal."""

import csv

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from evtype import EvtypeError
from evtype.effects.tables.columns import read_columns

LABELS = [("Partial", "Total"), ("Y", "N"), ("Good", "Average"), ("min", "max"), ("é, €", 'a "b"')]
SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)
COMMAS = str.maketrans(",.", ".,")


@st.composite
def tables(draw):
    rng, n = np.random.default_rng(draw(st.integers(0, 1000))), draw(st.integers(12, 30))
    labels = np.resize(draw(st.sampled_from(LABELS)), n)
    table = pd.DataFrame(
        {
            "g": np.sort(labels) if draw(st.booleans()) else labels,
            "t": rng.permutation(n) % 2 * 1.0,
            "y": rng.normal(0, draw(st.sampled_from([5, 5000])), n).round(2),
            "x": np.where(rng.random(n) < 0.1, np.nan, rng.uniform(0, 9, n).round(3)),
        }
    )
    return table[draw(st.permutations(list(table)))]


@st.composite
def layouts(draw, table, write):
    """Rows of cells, with what people put around their data."""
    header = list(table)
    rows = [["" if pd.isna(cell) else write(cell) for cell in row] for row in table.to_numpy()]
    total = [{"g": "Grand total", "y": write(table["y"].sum())}.get(name, "") for name in header]
    units = ["(kg)" * (name == "x") for name in header]
    for extra in draw(st.lists(st.sampled_from([[], header]), max_size=2)):
        rows.insert(draw(st.integers(1, len(rows))), extra)
    above, under, below = (
        draw(st.sampled_from([[], extras]))
        for extras in ([["Our trial"], []], [units], [total, ["Source: our survey"]])
    )
    return [*above, header, *under, *rows, *below]


def save_text(path, rows, separator, encoding="utf-8", **style):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator, **style).writerows(rows)


def assert_reads_as(path, table):
    found = read_columns(path, ["y", "t"], "all")
    whole = pd.concat([*found.named, found.covariates], axis=1).reset_index(drop=True)
    clean = table.assign(g=table["g"].str.lower())
    pd.testing.assert_frame_equal(whole, clean, check_dtype=False, check_like=True, rtol=1e-12)


@SEEDED
@given(tables(), st.data())
def test_text_gives_the_clean_values(tmp_path_factory, table, data):
    separator, has_commas = data.draw(st.sampled_from(",;\t|")), data.draw(st.booleans())
    form = data.draw(st.sampled_from(["{}", "{:,}", "{:.6e}"]))

    def write(cell):
        if isinstance(cell, str):
            return cell
        return form.format(cell).translate(COMMAS) if has_commas else form.format(cell)

    save_text(
        path := tmp_path_factory.mktemp("text") / "t.csv",
        data.draw(layouts(table, write)),
        separator,
        data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])),
        quoting=data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator=data.draw(st.sampled_from(["\n", "\r\n", "\r"])),
    )
    assert_reads_as(path, table)


@settings(SEEDED, max_examples=25)
@given(tables(), st.sampled_from([".xlsx", ".parquet", ".dta"]), st.data())
def test_stored_values_are_the_clean_ones(tmp_path_factory, table, suffix, data):
    path = tmp_path_factory.mktemp("stored") / f"t{suffix}"
    if suffix == ".xlsx":
        rows = data.draw(layouts(table, lambda cell: cell))
        pd.DataFrame(map(pd.Series, rows)).to_excel(path, header=False, index=False)
    elif suffix == ".parquet":
        table.to_parquet(path)
    else:
        table.to_stata(path, write_index=False, version=118)
    assert_reads_as(path, table)


@SEEDED
@given(tables(), st.sampled_from(["ditto", "cell lost", "subtotal", "as typed"]), st.data())
def test_a_slip_gives_the_clean_values_or_a_refusal(tmp_path_factory, table, slip, data):
    separator = data.draw(st.sampled_from(",;\t "))
    rows = [list(table), *table.astype(object).fillna("").map(str).to_numpy().tolist()]
    at, column = data.draw(st.integers(6, len(table) - 1)), data.draw(st.integers(0, 3))
    if slip == "cell lost":
        del rows[at][column]
    if slip == "subtotal":
        own = {"g": "Subtotal", "t": "1", "y": f"{table['y'][:at].sum():.2f}", "x": "1"}
        rows.insert(at + 1, [own[name] for name in table])
    if slip == "ditto":
        for n, row in enumerate(rows):
            row.insert(column, "note" if n == 0 else '"' if n in (2, at) else "ok")
    path = tmp_path_factory.mktemp("slip") / "t.csv"
    path.write_text("\n".join(separator.join(row) for row in rows), encoding="utf-8")
    try:
        assert_reads_as(path, table)
    except EvtypeError as error:
        assert "row" in str(error).lower()
