import copy
import functools
import http.server
import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evtype
from evtype import EvidenceConfig, EvtypeError, LeastSquares, score_readers
from evtype.files import local_or_download
from evtype.scoring.binary import BinaryBattery
from evtype.worlds import simulate, world_draws
from evtype.worlds.binary import BinaryModel, as_worlds
from evtype.worlds.cladder import distinct, read_cladder
from experiments.benchmarks.inputs import cladder_entries


def written(folder, entries):
    (folder / "models.json").write_text(json.dumps(entries))
    return folder / "models.json"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return written(tmp_path_factory.mktemp("cladder"), cladder_entries())


def test_enumeration_matches_the_back_door_formula(file):
    for record in read_cladder(file):
        assert record.model.ate == pytest.approx(record.published_ate, abs=1e-12)


def test_the_authors_answers_are_exact_in_all_families_but_arrowhead():
    path = Path(os.environ.get("EVTYPE_DATA", "none")) / "cladder/test-model-meta.json"
    if not path.is_file():
        pytest.skip("EVTYPE_DATA does not name the folder of public data")
    records = read_cladder(path)
    wrong = {r.family for r in records if abs(r.model.ate - r.published_ate) > 1e-9}
    assert wrong == {"arrowhead"} and len({r.family for r in records}) == 10
    for record in (r for r in records if r.family == "arrowhead"):
        # The published number is what comes of treating Y's parents as independent.
        model, means = record.model, []
        parents, table = model.tables["Y"]
        for x in (0, 1):
            mean = table
            for chance in model.joint({"X": x}) @ model.states(list(parents)):
                mean = (1 - chance) * mean[0] + chance * mean[1]
            means.append(mean)
        assert means[1] - means[0] == pytest.approx(record.published_ate, abs=1e-9)


@pytest.mark.parametrize("levels", [(0.0, 1.0), (-1.0, 1.0)])
def test_many_probes_give_the_ate_and_many_passive_records_the_association(file, levels):
    models = {record.number: record.model for record in read_cladder(file)}
    evidence = EvidenceConfig(passive=200, probes=200, shuffle=True)
    battery = BinaryBattery(models=models, evidence=evidence, levels=levels, n_rep=40)
    readers = {name: LeastSquares(name, intercept=True) for name in ("probes", "passive")}
    table = score_readers(readers, battery).set_index("arm")
    ates = [model.ate for model in models.values()]
    np.testing.assert_allclose(table.loc["probes", "slope_true"], ates, atol=1e-12)
    np.testing.assert_allclose(table.loc["probes", "slope"], ates, atol=0.04)
    np.testing.assert_allclose(
        table.loc["passive", "slope"], [m.association for m in models.values()], atol=0.05
    )


def test_the_audit_finds_a_known_gain_and_offset(file):
    ideal = LeastSquares("probes", intercept=True)
    skewed = {
        "skewed": lambda evidence, queries: 0.5 * ideal(evidence, queries) + 0.2 * queries.value
    }
    table = evtype.cladder("probe", file=file, readers=skewed, n_rep=1000)
    found = evtype.audit(table[table["arm"] == "skewed"]).set_index("measure")["value"]
    assert (found["gain"], found["offset"]) == pytest.approx((0.5, 0.2), abs=0.03)


def test_the_order_of_keys_and_the_case_of_a_family_do_not_matter(file, tmp_path):
    entries = cladder_entries()
    for entry in entries:
        entry.update(params=dict(reversed(entry["params"].items())), graph_id="Confounding ")
    assert evtype.cladder("probe", file=written(tmp_path, entries)).equals(
        evtype.cladder("probe", file=file)
    )


def test_reworded_records_count_once(tmp_path):
    entries = cladder_entries()
    assert len(distinct(read_cladder(written(tmp_path, entries + entries[:3])))) == len(entries)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda e: e.pop("params"), "it has no 'params'"),
        (lambda e: e["params"].update({"p(V1)": 1.5}), "from 0 to 1"),
        (lambda e: e["params"].update({"p(X | V1)": [0.5]}), "needs 2 number"),
        (lambda e: e["params"].update({"q(W)": 0.5}), "not of the form"),
        (lambda e: e["params"].pop("p(V1)"), "V1 has no table"),
        (lambda e: e.update(graph_id="loop"), "none of iv"),
        (lambda e: e.update(structure="X->Y"), "different graphs"),
    ],
)
def test_a_malformed_record_is_named(tmp_path, harm, message):
    entries = cladder_entries()
    harm(entries[2])
    with pytest.raises(EvtypeError, match=f"Record 2 of .*{message}"):
        read_cladder(written(tmp_path, entries))


json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(
    st.sampled_from(["params", "structure", "graph_id", "groundtruth", "p(X | V1)"]), json_values
)
def test_any_value_in_a_record_is_read_or_refused(tmp_path_factory, key, value):
    entry = copy.deepcopy(cladder_entries()[0])
    (entry if key in entry else entry["params"])[key] = value
    try:
        (record,) = read_cladder(written(tmp_path_factory.mktemp("fuzz"), [entry]))
    except EvtypeError as error:
        assert "Record 0" in str(error)
    else:
        assert isinstance(record.family, str) and abs(record.model.ate) <= 1


def test_a_download_is_checked_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "data").write_text("abc")
    sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/data"
        with pytest.raises(EvtypeError, match="checksum is wrong"):
            local_or_download(None, url, "0" * 64)
        first = local_or_download(None, url, sha256)
        server.shutdown()
    assert local_or_download(None, url, sha256) == first and first.read_text() == "abc"


def test_the_sampler_draws_each_state_as_often_as_enumeration_says():
    rng = np.random.default_rng(0)
    parents = {"y": ("x", "h", "m"), "m": ("x",), "x": ("h",), "h": ()}
    model = BinaryModel({v: (p, rng.random([2] * len(p))) for v, p in parents.items()}, "x", "y")
    draws = world_draws("test", 0, [0], "evidence")
    nodes = simulate(as_worlds([model], draws), draws.normal(4, 200_000))[0]
    shares = (nodes.T[:, None] == model.states(model.order)).all(2).mean(0)
    np.testing.assert_allclose(shares, model.joint(), atol=0.004)
