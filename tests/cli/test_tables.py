import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evtype
from evtype.evidence.from_table import TableRecords
from tests.helpers import cli

ROLES = {"treatment": "drug", "outcome": "cured"}


def stones():
    """Simpson's paradox: the drug adds 0.2 in both groups, and goes mostly to the severe one."""
    cells = [("mild", "no", 160, 0.7), ("mild", "yes", 40, 0.9), ("<b>severe", "no", 40, 0.2)]
    cells.append(("<b>severe", "yes", 160, 0.4))
    rows = [(case, drug, int(k < n * p)) for case, drug, n, p in cells for k in range(n)]
    table = pd.DataFrame(rows, columns=["<i>case", "drug", "cured"]).sample(frac=1, random_state=0)
    return table.assign(id=range(len(table)))


def test_effect_on_the_command_line(tmp_path):
    text = stones().to_csv(index=False, sep=";").upper()
    (tmp_path / "t.csv").write_text(f"Our trial\n\n{text}", "utf-8-sig")
    flags = ["--treatment=drug", "--outcome=cured", "--out=e.csv", "--report=e.html"]
    refused = cli("effect", "t.csv", *flags, cwd=tmp_path)
    assert refused.returncode == 1 and "measured after the treatment" in refused.stderr
    result = cli(
        "effect", "t.csv", *flags, "--covariates=all", "--coupling=shared_noise", cwd=tmp_path
    )
    for words in (
        "cross-fitted stack",
        "control is DRUG = no",
        "'ID' looks like",
        "2 rows above the header",
        "Overlap",
        "Assumptions",
    ):
        assert words in result.stdout, result.stderr
    rows = pd.read_csv(tmp_path / "e.csv")
    assert len(rows) == 400 and rows["effect"].mean() == pytest.approx(0.2, abs=0.06)
    assert rows["file_row"].tolist() == list(range(4, 404))
    assert np.array_equal(rows["if_control"] > 0.5, stones()["<i>case"] == "mild")
    assert "&lt;I&gt;CASE" in (page := (tmp_path / "e.html").read_text()) and "<I>" not in page


def test_covariates_decide_the_sign():
    crude = evtype.effect(stones(), covariates="none", method="TARNet", **ROLES)
    adjusted = evtype.effect(stones(), covariates=["<i>case"], method="tarnet", **ROLES)
    assert crude.estimator.ate() == pytest.approx(-0.1)
    assert adjusted.estimator.ate() == pytest.approx(0.2, abs=0.03)


def test_rows_and_columns_that_are_not_fitted_are_each_counted_once():
    table = stones().astype(object).assign(ward="a")
    table.iloc[:3, 1] = table.iloc[2:4, 2] = None
    found = evtype.effect(table, covariates="ward", method="tarnet", **ROLES)
    for words in (
        "2 rows have no value of 'cured'",
        "2 rows have no value of 'drug'",
        "'ward' never varies",
        "case, id",
    ):
        assert words in str(found)
    assert found.rows["in_fit"].tolist() == [False] * 4 + [True] * 396
    asked = evtype.ask(
        "obs_probe", trap().assign(ward=1), experimental="how", n_contexts=2, **ROLES
    )
    assert "'ward' never varies" in str(asked)


def test_the_output_never_overwrites_the_input(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(text := "row,effect,drug,cured\n1,1,1,1\n")
    (tmp_path / "link.csv").symlink_to(path)
    for out in ({"out": path}, {"out": tmp_path / "link.csv"}, {"report": path}):
        with pytest.raises(evtype.EvtypeError, match="would overwrite"):
            evtype.effect(path, covariates="none", **ROLES, **out)
    with pytest.raises(evtype.EvtypeError, match="would overwrite"):
        evtype.ask("obs_probe", path, path, experimental="effect", **ROLES)
    assert path.read_text() == text


def test_effect_per_unit_of_a_dose_with_knowledge(tmp_path):
    rng = np.random.default_rng(0)
    age, *noise = rng.normal(size=(4, 400))
    dose = 10 * (age + noise[0])
    pain = -0.1 * dose + 3 * age + 0.5 * noise[1]
    table = pd.DataFrame({"dose": dose, "pain": pain, "age": age, "sleep": pain + noise[2]})
    table.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "k.txt").write_text("Age -> dose -> pain -> sleep  # from the protocol\n")
    flags = ["--treatment=dose", "--outcome=pain", "--covariates=all", "--method=partial-graph"]
    result = cli(
        "effect",
        "t.csv",
        *flags,
        "--knowledge=k.txt",
        "--out=e.csv",
        "--report=e.html",
        cwd=tmp_path,
    )
    assert (
        "per unit of dose" in result.stdout and "'sleep' is known to be downstream" in result.stdout
    )
    assert pd.read_csv(tmp_path / "e.csv")["effect"].mean() == pytest.approx(-0.1, abs=0.025)


def trap(bias=-3.0):
    rng = np.random.default_rng(0)
    hidden, x, noise = rng.normal(size=(3, 600))
    is_set = np.arange(600) < 200
    x = np.where(is_set, x, hidden + 0.3 * x)
    y = x + bias * hidden * ~is_set + 0.3 * noise
    return pd.DataFrame(
        {"drug": 50 + 10 * x, "cured": 1000 * y, "how": np.where(is_set, "yes", "no")}
    )


def test_ask_reads_each_kind_of_row_in_the_users_units(tmp_path):
    table = trap()
    found = evtype.ask(
        "cured", table, tmp_path / "c.csv", experimental="how", plot=tmp_path / "c.png", **ROLES
    )
    assert 20 < found.model_slopes["experiments"] < 130 and found.disagree
    assert "opposite signs" in str(found) and "noise fills 2" in str(found)
    line = stats.linregress(table["drug"], table["cured"])
    curve = pd.read_csv(tmp_path / "c.csv").query("evidence == 'least_squares'")
    assert curve["outcome"].to_numpy() == pytest.approx(
        line.intercept + line.slope * curve["treatment"].to_numpy(), abs=1e-2
    )
    assert evtype.ask("obs", table, experimental="how", **ROLES).model_slopes["passive"] < -25
    assert not evtype.ask("obs_probe", trap(0), experimental="how", n_contexts=8, **ROLES).disagree


def test_every_context_covers_both_arms_of_a_binary_treatment():
    from evtype.evidence.from_table import draw_contexts

    rng = np.random.default_rng(0)
    records = TableRecords(
        np.c_[np.arange(500) % 50 == 0, rng.normal(size=500)], np.arange(500) < 100
    )
    evidence = draw_contexts(records, (4, 2), 4, 50, 0.5, rng)
    cause = evidence.column(evidence.cause)
    assert (np.sort(cause[:, :4]) == [-1, -1, 1, 1]).all() and (
        np.sort(cause[:, 4:]) == [-1, 1]
    ).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"how": "no"}, "no experimental rows"),
        ({"how": ["a", "b"] * 300}, "--marked"),
        (
            {name: np.sin(np.arange(600) * n) for n, name in enumerate("abcd", 1)},
            "too many columns",
        ),
        ({"drug": 1}, "has one value"),
    ],
)
def test_ask_refuses_what_it_cannot_read(change, message):
    with pytest.raises(evtype.EvtypeError, match=message):
        evtype.ask("obs_probe", trap().assign(**change), experimental="how", **ROLES)
