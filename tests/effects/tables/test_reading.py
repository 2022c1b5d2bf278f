from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evtype import EvtypeError
from evtype.effects.tables import sheets
from evtype.effects.tables.cells import typed
from evtype.effects.tables.columns import read_columns
from evtype.effects.tables.names import two_labels

CLEAN = pd.DataFrame(
    {
        "arm": ["yes", "no", "no", "yes"],
        "pay": [1250.5, 80.25, np.nan, -3.0],
        "town": ["são paulo", "bern, west", "bern, west", "são paulo"],
        "age": [31.0, 44.0, 25.0, 58.0],
    }
)
TEXT = CLEAN.to_csv(index=False)
EUROPEAN = CLEAN.to_csv(index=False, sep=";", decimal=",")
SAVED = {
    "clean": TEXT.encode(),
    "semicolons": EUROPEAN.encode(),
    "thousands": EUROPEAN.replace("1250,5", "1.250,50 €").encode(),
    "tabs": CLEAN.to_csv(index=False, sep="\t").encode(),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "windows": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "blank rows": TEXT.replace("\n", "\n\n,,,\n").encode(),
    "title and note": f"Pay, by arm\n\n{TEXT}\nSource: our survey\n".encode(),
    "title with an open quote": f'"Pay, by arm\n{TEXT}'.encode(),
    "spaces": EUROPEAN.replace(";", " ; ").encode(),
    "capitals": TEXT.upper().encode(),
    "units and total": (
        TEXT.replace("age\n", "age\n,(EUR),,[years]\n") + "Total,1327.75,,158"
    ).encode(),
    "statistics": (TEXT + "\nMean,442.6,,39.5\nStd. dev.,700,,14\nN,3,,4\n* one moved").encode(),
    "yes in several ways": TEXT.replace("yes,-3", "1,-3").replace("no,80", "N,80").encode(),
    "trailing minus": TEXT.replace("-3.0", "3-").replace("31", "３１").encode(),
    "trailing commas": TEXT.replace("\n", ",\n").encode(),
    "a word for a gap": TEXT.replace("no,,", "no,N/A,").encode(),
    "header again": TEXT.replace("yes,-3", "arm,pay,town,age\nyes,-3").encode(),
}


def read(table, covariates="all", **options):
    found = read_columns(table, ["arm", "pay"], covariates, **options)
    whole = pd.concat([*found.named, found.covariates], axis=1)
    return whole.rename(columns=str.lower).reset_index(drop=True)


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(way, tmp_path):
    (tmp_path / "t.csv").write_bytes(SAVED[way])
    pd.testing.assert_frame_equal(read(tmp_path / "t.csv"), CLEAN, check_dtype=False)


def test_a_title_with_an_open_quote_is_no_part_of_a_quoted_header(tmp_path):
    (tmp_path / "t.csv").write_text('"Our trial\n"age","arm","pay"\n31,1,2\n44,0,3\n')
    found = read_columns(tmp_path / "t.csv", ["arm", "pay"], "age")
    assert found.covariates["age"].to_dict() == {3: 31, 4: 44}


def test_rows_that_only_look_like_statistics_are_kept(tmp_path):
    for labels in (["Eva", "Min", "Max"], ["Average", "Good", "Average"]):
        (tmp_path / "t.csv").write_text("who,arm,pay\n" + "".join(f"{x},1,2\n" for x in labels))
        assert len(read(tmp_path / "t.csv", "none")) == 3


def test_parquet_excel_and_stata_read_alike(tmp_path):
    CLEAN.to_parquet(tmp_path / "t.parquet")
    CLEAN.astype({"arm": "category"}).to_stata(tmp_path / "t.dta", write_index=False, version=118)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["Our trial"]}).to_excel(book, sheet_name="About", index=False)
        CLEAN.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Pay by arm"
    for name in ("t.parquet", "t.dta", "t.xlsx"):
        pd.testing.assert_frame_equal(read(tmp_path / name), CLEAN, check_dtype=False)


def test_two_sheets_that_would_do_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        CLEAN.to_excel(book, sheet_name="Old", index=False)
        CLEAN.head(3).to_excel(book, sheet_name="New", index=False)
    with pytest.raises(EvtypeError, match="Old, New"):
        read(tmp_path / "t.xlsx")
    assert len(read(tmp_path / "t.xlsx", sheet="new")) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\ufeff", "is empty"),
        ('"A long\ntitle"\narm,pay\n1,2,5\n', "Row 3 has more cells"),
        ("arm,pay,day\n1,1,2024-01-02 25:00\n", "row 2.*write a time"),
        ("arm,pay\n", "no rows"),
        ("arm,pays\n1,2\n", "no column 'pay'. Did you mean 'pays'"),
        ('arm,"Pay (in euros a year)"\n1,2\n', r"Did you mean 'Pay \(in euros"),
        ("arm,pay,Pay ,pay\n1,2,3,4\n", "rename"),
        ("arm,pay\n1,2,5\n0,3\n", "Row 2 has more cells"),
        ("arm\tpay\n1\t1,250\n0\t3,500\n", "row 2 has '1,250'.*--decimal"),
        ("arm;pay\n1;1.250\n0;3.500\n", "row 2 has '1.250'.*--decimal"),
        ("arm,pay,x\n1,2,3\n0,3\n1,4,5\n", "Row 3 has fewer cells"),
        ("arm pay x\n1 2 3\n0   3\n1   5\n", "Row 3 has fewer cells"),
        ('Title\narm,pay,x\n1,2,"\n0,3,a\n1,4,"\n', "Row 3 has a quote mark"),
        ('arm,pay,x\n1,2,a\n0,3,"b\n1,4,c\n', "Row 3 has a quote mark"),
        ("arm,pay\n1,12%\n0,15\n", "row 2 has '12%'.*other units"),
        ("arm,pay\n1,$12\n0,€15\n", "other units"),
        ("arm\tpay\n1\t1.5\n0\t2,5\n", "row 3.*both decimal marks"),
        ("arm,pay,day\n1,1,2024-01-02\n0,2,2024-01-03\n0,2,soon\n", "row 4 has 'soon'"),
        ("arm,pay\n1,1.5\n0,2\n1,about 3\n", "row 4 has 'about 3'"),
        ("arm,pay\n1,inf\n0,2\n1,3\n", "row 2"),
        ("arm,pay\n" + "".join(f"1,{n}\n" for n in range(20)) + "0,12 kg\n", "row 22 has '12 kg'"),
        ("arm,pay,day\n1,1,01/02/2024\n0,2,01/02/2024\n", "day or the month first"),
    ],
)
def test_a_faulty_or_ambiguous_file_gets_a_message(content, message, tmp_path, caplog):
    (tmp_path / "t.csv").write_text(content, encoding="utf-8")
    with pytest.raises(EvtypeError, match=message):
        read(tmp_path / "t.csv")
    assert not caplog.records


def test_other_faults_of_a_file(tmp_path, monkeypatch):
    for name in ("t.xlsx", "t.parquet", "t.dta", "t.pkl"):
        (tmp_path / name).write_text(TEXT)
        with pytest.raises(EvtypeError, match=r"cannot be read|Unknown kind of table"):
            read(tmp_path / name)
    (tmp_path / "t.csv").write_text(TEXT)
    monkeypatch.setattr(sheets, "MAX_ROWS", 3)
    with pytest.raises(EvtypeError, match="limits are 3 rows"):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y"]
)
def test_dates_count_days_however_they_are_written(form):
    days = pd.Series(pd.to_datetime(["2024-01-02", "2024-03-31"]))
    assert typed(pd.DataFrame({"day": days.dt.strftime(form)}))["day"].tolist() == [19724, 19813]


@pytest.mark.parametrize(
    "cell",
    ["1/13/2024 6:00 PM", "13.1.24 18:00", "Jan 13, 2024, 6 pm", "2024-01-13T19:00:00+01:00"],
)
def test_a_time_is_a_fraction_of_its_day(cell):
    assert typed(pd.DataFrame({"day": [cell]}))["day"].tolist() == [19735.75]


def test_python_objects_that_no_file_could_hold():
    huge, broken = (pd.Series([x, 2, 3, 4], dtype=object) for x in (10**400, "\ud800"))
    with pytest.raises(EvtypeError, match=r"'x', row 0.*below 1e30"):
        read(CLEAN.assign(x=huge))
    with pytest.raises(EvtypeError, match=r"'x', row 0 has.*ud800"):
        read(CLEAN.assign(x=broken))
    assert len(read(CLEAN.assign(x=huge, y=broken), "none")) == 4


def test_identifiers_are_left_out_of_all_but_kept_when_named():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"arm": [0, 1] * 25, "pay": rng.random(50), "serial": rng.permutation(50)})
    table = table.assign(who=[f"P{n}" for n in range(50)], income=rng.choice(90_000, 50, False))
    found = read_columns(table.assign(Patient_ID=table["income"]), ["arm", "pay"], "ALL")
    assert list(found.covariates) == ["income"]
    assert sum("row identifier" in note for note in found.notes) == 3
    assert list(read_columns(table, ["arm", "pay"], " Serial, income").covariates) == [
        "serial",
        "income",
    ]


@pytest.mark.parametrize(
    "cells",
    [[f"{60 + n} kg" for n in range(30)], [f"{1990 + n}-01" for n in range(30)], range(1990, 2020)],
)
def test_a_column_that_may_be_a_confounder_or_an_identifier_needs_a_choice(cells):
    table = pd.DataFrame({"arm": [0, 1] * 15, "pay": 2.5, "x": cells, "z": [3, 4, 5] * 10})
    with pytest.raises(EvtypeError, match=r"'all,-x'.*'all,x'"):
        read(table)
    assert list(read(table, "all,x")) == ["arm", "pay", "x", "z"]
    assert list(read(table, "all, -X")) == ["arm", "pay", "z"]


def test_a_date_for_each_row_is_no_identifier():
    days = pd.date_range("2024-03-13", periods=10)
    table = pd.DataFrame({"arm": 1, "pay": 2, "day": days, "text": days.strftime("%d %b %Y")})
    assert list(read_columns(table, ["arm", "pay"], "all").covariates) == ["day", "text"]


@pytest.mark.parametrize(
    "labels",
    [
        (0, 1),
        (1, 2),
        ("false", "true"),
        ("no", "yes"),
        ("placebo", "drug"),
        ("untreated", "treated"),
    ],
)
def test_the_control_is_told_from_its_label(labels):
    assert two_labels(pd.Series(labels[::-1])) == labels
    assert two_labels(pd.Series(labels), control=str(labels[1]).upper()) == labels[::-1]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=6), st.booleans(), st.booleans())
def test_written_amounts_read_back(cents, european, grouped):
    written = [f"{c / 100:,.2f}" if grouped else f"{c / 100:.2f}" for c in cents]
    written = [w.translate(str.maketrans(",.", ".,")) if european else w for w in written]
    assert typed(pd.DataFrame({"a": written}))["a"].tolist() == [c / 100 for c in cents]


@settings(derandomize=True, deadline=None)
@given(st.text('ab1,;.\n"\t -/e%', max_size=60))
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("fuzz") / "t.csv"
    path.write_text("arm,pay,x\n" + text)
    try:
        assert list(read(path))[:2] == ["arm", "pay"]
    except EvtypeError as error:
        assert ";" in str(error) or ". " in str(error)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([Decimal("1.250"), Decimal("3.500")], [1.25, 3.5]),
        ([1.125, "3,5"], [1.125, 3.5]),
        ([1.125, "unknown"], [1.125, np.nan]),
        (["1 250,5", "1’250,5"], [1250.5, 1250.5]),
        (["($1,250.50)", "$-3.5"], [-1250.5, -3.5]),
        (["12,34,567.5", "−2.5e-1"], [1234567.5, -0.25]),
        (["12.5 %", "0"], [0.125, 0]),
        (["5'11", "6'0"], ["5'11", "6'0"]),
        (["1 2", "10²"], ["1 2", "10²"]),
        (["18 to 24", "25 to 34"], ["18 to 24", "25 to 34"]),
        (["1970-01-03", "9999-12-31"], [2, (date.max - date(1970, 1, 1)).days]),
        ([date(1970, 1, 3), None], [2, np.nan]),
        (pd.to_timedelta(["36h", None]), [1.5, np.nan]),
        (pd.array([True, None], "boolean"), [1, np.nan]),
        (pd.Categorical([1.125, 2.375]), [1.125, 2.375]),
    ],
)
def test_stored_numbers_stay_and_only_whole_numbers_in_text_are_read(cells, expected):
    found = typed(pd.DataFrame({"x": cells, "commas": ["1,5", "2,25"]}))["x"]
    pd.testing.assert_series_equal(found, pd.Series(expected, name="x"), check_dtype=False)


@pytest.mark.parametrize("cells", [[[1, 2], [3]], [{"a": 1}, {"a": 2}], [b"\xff", b"a"]])
def test_odd_parquet_types_are_labels(cells, tmp_path):
    CLEAN.assign(x=cells * 2).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet")["x"].factorize()[0].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({1: "Poor", 4: "Great"}, [1, 2, 3, 4]),
        ({1: "a", 2: "Other", 3: "other", 4: "b"}, ["a", "other (2)", "other (3)", "b"]),
    ],
)
def test_stata_labels_may_be_partial_or_repeated(labels, expected, tmp_path):
    table = CLEAN.assign(x=[1, 2, 3, 4])
    table.to_stata(tmp_path / "t.dta", write_index=False, version=118, value_labels={"x": labels})
    assert read(tmp_path / "t.dta")["x"].tolist() == expected


@pytest.mark.parametrize("word", ["−0.5", "€12", "≥65", "✓", "β"])
def test_valid_utf8_is_never_misread(word, tmp_path):
    (tmp_path / "t.csv").write_bytes((text := f"a,b\n1,{word}\n" + "2,other\n" * 200).encode())
    assert sheets.read_text(tmp_path / "t.csv") == text


def test_an_option_that_would_do_nothing_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text(TEXT, encoding="utf-8")
    for table in (tmp_path / "t.csv", CLEAN):
        with pytest.raises(EvtypeError, match="leave --sheet out"):
            read(table, sheet="Data")
    with pytest.raises(EvtypeError, match="leave --decimal out"):
        read(CLEAN, decimal=",")
