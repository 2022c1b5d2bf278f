"""Which rows are units, and what the notes say of the others."""

import numpy as np
import pandas as pd
import pytest

from evtype import EvtypeError
from evtype.effects.tables.columns import read_columns

Y = np.random.default_rng(1).normal(10, 3, 24).round(2)
UNITS = [f"site {n % 3},{n % 2},{y}" for n, y in enumerate(Y)]


@pytest.fixture
def read(tmp_path):
    def read(lines, header="g,t,y"):
        (tmp_path / "t.csv").write_text("\n".join([header, *lines]))
        return read_columns(tmp_path / "t.csv", ["y", "t"], "g")

    return read


@pytest.mark.parametrize(
    "labels",
    [
        ["Partial"] * 12 + ["Total"] * 12,
        ["Partial"] * 22 + ["Total"] * 2,
        ["Diff", "Sum"] * 12,
        ["Good"] * 23 + ["Average"],
        ["Ann"] * 22 + ["Min", "Max"],
        ["Hip"] * 23 + ["Total knee"],
    ],
)
def test_units_are_kept_whatever_their_labels_say(labels, read):
    found = read([f"{g},{n % 2},{y}" for n, (g, y) in enumerate(zip(labels, Y, strict=True))])
    assert found.named[0].tolist() == Y.tolist()


def test_an_outcome_that_is_mostly_one_value_makes_no_totals(read):
    y = [1, 2] + [0] * 28
    found = read([f"{'Partial' if n % 5 else 'Total'},{n % 2},{y[n]}" for n in range(30)])
    assert found.named[0].tolist() == y


@pytest.mark.parametrize("at", [3, 24])
def test_a_row_of_gaps_is_no_footer(at, read):
    lines = [f"{'YN'[n // 12]},{n % 2},{y}" for n, y in enumerate(Y)]
    found = read([*lines[:at], "N,,", *lines[at:]]).named[0]
    assert np.array_equal(found, np.insert(Y, at, np.nan), equal_nan=True)


@pytest.mark.parametrize(
    "footer",
    [
        ["Total (n=24),,240"],
        ["Total,12,240"],
        [",Total,240"],
        ["Mean,0.5,10", "SD,0.51,3", "Min,0,2", "Max,1,17", "N,24,24"],
        ["Source: our survey, 2020", "* One moved away", "Confidential"],
    ],
)
def test_a_certain_footer_is_left_out_and_counted(footer, read):
    found = read(UNITS + footer)
    assert found.named[0].tolist() == Y.tolist()
    rows = ", ".join(str(26 + n) for n in range(len(footer)))
    assert found.notes[-1].endswith(f"of totals or notes: {rows}.")


@pytest.mark.parametrize(
    ("lines", "row"),
    [
        ([*UNITS, "Total,1,99"], 26),
        ([*UNITS, f"Average,1,{Y.mean():.2f}"], 26),
        ([*UNITS, f"Gesamt,1,{Y.sum():.2f}"], 26),
        ([*UNITS, f",1,{Y.mean()}"], 26),
        ([*UNITS, f",1,{Y.mean():.2f}"], 26),
        ([*UNITS, f",0,{Y[::2].mean():.1f}", f",1,{Y[1::2].mean():.1f}"], 26),
        ([f",1,{Y.sum():.2f}", *UNITS], 2),
        ([*UNITS, f"Mean,0,{Y[::2].mean():.2f}", f"Mean,1,{Y[1::2].mean():.2f}"], 26),
        ([*UNITS[:9], f"A total,1,{Y[:9].sum()}", *UNITS[9:], f"B total,1,{Y[9:].sum()}"], 11),
    ],
)
def test_a_unit_that_may_be_a_total_is_refused_by_its_row(lines, row, read):
    with pytest.raises(EvtypeError, match=rf"[Rr]ow {row}\b.*Delete"):
        read(lines)


@pytest.mark.parametrize("last", [",1,3.5", f"site 1,1,{Y.mean():.2f}"])
def test_a_last_row_with_only_a_gap_or_only_a_typical_outcome_is_a_unit(last, read):
    assert len(read([*UNITS, last]).named[0]) == 25


def test_a_total_in_a_data_frame_is_refused_too():
    table = pd.DataFrame({"dose": np.arange(24.0) % 5, "y": Y})
    table.loc["All"] = table.sum()
    with pytest.raises(EvtypeError, match="row All"):
        read_columns(table, ["y", "dose"], "none")


def test_every_row_and_column_is_accounted_for(read):
    lines = [f"{line},x" for line in UNITS]
    lines = [",,(kg),", *lines[:2], "", "G,T,Y,more", *lines[2:], "Total,,240,"]
    found = read(lines, header="Our trial\n\ng,t,y,more")
    assert found.named[0].index.tolist() == [5, 6, *range(9, 31)]
    assert found.notes == [
        "Read 24 rows from t.csv, in the columns y, t, g.",
        "Left out 2 rows above the header: 1, 2.",
        "Left out 1 row with nothing in any cell: 7.",
        "Left out 1 row of units of measure: 4.",
        "Left out 1 row repeating the header: 8.",
        "Left out 1 row of totals or notes: 31.",
        "Left out the columns that were not asked for: more.",
    ]


def test_a_last_column_of_remarks_may_span_lines_or_be_left_off(read):
    lines = [UNITS[0] + ',"late, tired, cold, wet\nbut, on the whole, well"', *UNITS[1:]]
    assert read(lines, header="g,t,y,remark").named[0].tolist() == Y.tolist()
