import openpyxl
import pytest

import evtype
from evtype.effects import read_table


def workbook(path, **stray_cells):
    sheet = (book := openpyxl.Workbook()).active
    arms, smokers = ["Y", "no", "yes", "N"] * 3, ["Y", 0, "unknown", "No"] * 3
    rows = [[f"P{n}", arm, n * n, smokers[n]] for n, arm in enumerate(arms)]
    for row in [["Clinic"], ["id", "Drug", "Pain", "Smoker"], *rows, [], ["Total", 6, 506, 3]]:
        sheet.append(row)
    for place, value in stray_cells.items():
        sheet[place] = value
    book.save(path)
    return path


def test_a_messy_workbook_comes_back_clean(tmp_path):
    found = read_table(workbook(tmp_path / "t.xlsx"), treatment="drug", outcome="pain")
    assert found.index.tolist() == list(range(3, 15))
    assert found["Drug"].tolist() == ["yes", "no"] * 6
    assert found["Smoker"].tolist() == ["yes", "no", "unknown", "no"] * 3
    assert "Left out 1 row of totals or notes: 16." in found.attrs["notes"]


def test_a_far_cell_and_a_list_of_files_are_refused(tmp_path):
    path, roles = workbook(tmp_path / "t.xlsx", ZZ900000=1), {"treatment": "a", "outcome": "b"}
    with pytest.raises(evtype.EvtypeError, match="column ZZ and row 900,000"):
        read_table(path, **roles)
    with pytest.raises(evtype.EvtypeError, match="read_table"):
        evtype.effect([path, path], covariates="all", **roles)
