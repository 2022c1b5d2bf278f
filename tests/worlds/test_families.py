import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from evtype import EvtypeError, Family, load_worlds
from evtype.worlds import correlation, effect, pick, simulate, step_draws, true_curves, world_draws
from evtype.worlds.graphs import erdos_renyi, scale_free
from tests.helpers import ROOT

FORMULAS = {
    "linear": lambda x: x,
    "tanh": np.tanh,
    "sin": np.sin,
    "relu": lambda x: max(x, 0),
    "square": lambda x: x * x,
}
families = st.builds(
    Family,
    kind=st.sampled_from(["trap", "opposed", "agreeing", "unconfounded", "no_effect"]),
    variables=st.integers(2, 15),
    rho=st.sampled_from([0.8, 0.9, 1.0]),
    confounder=st.sampled_from(["hidden", "visible"]),
    graphs=st.sampled_from([["erdos_renyi"], ["scale_free"], ["erdos_renyi", "scale_free"]]),
    mechanisms=st.lists(st.sampled_from(["linear", "tanh", "sin", "relu"]), min_size=1, max_size=3),
    intercept_sd=st.sampled_from([0.0, 1.0]),
)


def draw(family, ids=range(200), domain="test"):
    return family.sample(family.sizes[0], world_draws(domain, 0, ids, "world"))


def coefficients(worlds, world):
    """rho·A, ∓rho·B and C, and the noise of X."""
    x, y = (worlds.columns[world, c[world]] for c in (worlds.cause, worlds.outcome))
    weight = worlds.weight[world, :, :, worlds.mechanisms.index("tanh")]
    return weight[x, 0], weight[y, 0], weight[y, x], worlds.noise_sd[world, x]


@given(families, st.integers(-1, 1))
def test_sampling_equals_a_naive_loop(family, target):
    worlds = draw(family, range(2))
    noise = np.random.default_rng(0).normal(size=(2, worlds.n_nodes, 1))
    got = simulate(worlds, noise, np.full((2, 1), target), 0.7)
    for w in range(2):
        values = []
        for node in range(worlds.n_nodes):
            value = worlds.intercept[w, node] + worlds.noise_sd[w, node] * noise[w, node, 0]
            for (parent, m), weight in np.ndenumerate(worlds.weight[w, node]):
                if weight:  # A parent that came later would raise an IndexError.
                    value += weight * FORMULAS[worlds.mechanisms[m]](values[parent])
            values.append(0.7 if target >= 0 and worlds.columns[w, target] == node else value)
        np.testing.assert_allclose(got[w, :, 0], values, atol=1e-9)


@given(families)
def test_a_world_is_the_same_alone_or_in_any_batch(family):
    assert draw(family, [7, 3, 5]).hashes()[1] == draw(family, [3]).hashes()[0]


@given(families)
def test_only_visible_nodes_have_names_and_the_names_are_distinct(family):
    worlds = draw(family, range(3))
    assert (worlds.columns == 0).any(1).tolist() == [family.confounder == "visible"] * 3
    assert (np.diff(worlds.names) > 0).all()


def test_domains_share_no_world():
    domains = ["train", "validation", "test", "novel"]
    assert len({h for domain in domains for h in draw(Family(), domain=domain).hashes()}) == 800


def test_interventional_means_equal_the_closed_form():
    worlds, grid = draw(Family(), range(5)), np.array([-1.0, 0.3, 2.0])
    expected = [coefficients(worlds, w)[2] * np.tanh(grid) for w in range(5)]
    np.testing.assert_allclose(true_curves(worlds, grid).done, expected, atol=1e-12)


def test_passive_means_equal_quadrature():
    worlds = draw(Family(), range(3))
    for world in range(3):
        a, b, c, sd = coefficients(worlds, world)

        def joint(z, a=a, sd=sd):
            return stats.norm.pdf(z) * stats.norm.pdf(0.5, a * np.tanh(z), sd)

        z = np.linspace(-7, 7, 2001)
        given_x = integrate.simpson(joint(z) * np.tanh(z)) / integrate.simpson(joint(z))
        seen = true_curves(worlds, np.array([0.5])).seen[world, 0]
        assert seen == pytest.approx(b * given_x + c * np.tanh(0.5), abs=0.03)


def test_traps_are_traps_in_fresh_samples_where_opposed_worlds_often_are_not():
    def signed_correlations(kind):
        worlds = draw(Family(kind=kind, rho=0.6), range(100))
        values = simulate(worlds, np.random.default_rng(0).normal(size=(1, worlds.n_nodes, 8000)))
        x, y = (pick(worlds, values, c[:, None]) for c in (worlds.cause, worlds.outcome))
        return stats.pearsonr(x, y, axis=1).statistic * np.sign(effect(worlds))

    assert signed_correlations("trap").max() < 0.04
    assert (signed_correlations("opposed") > 0.04).mean() > 0.2


def test_each_kind_has_its_relation_of_correlation_to_effect():
    trap, agreeing, plain, null = (
        draw(Family(kind=kind)) for kind in ("trap", "agreeing", "unconfounded", "no_effect")
    )
    assert (correlation(trap) * effect(trap) < 0).all()
    assert (correlation(agreeing) * np.sign(effect(agreeing)) > 0.8).all()
    curves = true_curves(plain, np.array([1.0]))
    np.testing.assert_allclose(curves.seen, curves.done, atol=1e-9)
    assert not effect(null).any()
    assert (np.abs(correlation(null)) > 0.7).all()


def test_signs_are_balanced_unless_positive_is_asked_for():
    assert 0.4 < (effect(draw(Family())) > 0).mean() < 0.6
    assert (effect(draw(Family(signs="positive"))) > 0).all()


def test_graphs_have_their_density_and_scale_free_ones_have_hubs():
    draws = step_draws(0, 0, 2000)
    hubs, flat = scale_free(draws, 16, 2), erdos_renyi(draws, 16, 29 / 120)
    assert (hubs.sum(2) == np.minimum(np.arange(16), 2)).all()
    assert flat.sum((1, 2)).mean() == pytest.approx(29, abs=0.4)
    assert (hubs.sum(1) + hubs.sum(2)).max(1).mean() > (flat.sum(1) + flat.sum(2)).max(
        1
    ).mean() + 1.5


def test_a_confounder_too_weak_for_traps_is_refused():
    with pytest.raises(EvtypeError, match="too weak"):
        draw(Family(rho=0.1), range(2))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"kind": {"trap": 1e308, "agreeing": 1e308}}, "too large to add up"),
        ({"edge_weight": [1]}, r"edge_weight = \[1\] is not allowed: the list has too few"),
        ({"edge_weight": 1}, "must be a list"),
        ({"edge_weight": [1] * 3000}, "at most 2 entries"),
        ({"signs": "a" * 5000}, "'balanced' or 'positive'"),
    ],
)
def test_a_faulty_family_gets_a_short_message(given, message):
    with pytest.raises(EvtypeError, match=message) as refusal:
        Family.parse(given)
    assert len(str(refusal.value)) < 200


def test_the_example_files_load_and_the_first_shows_the_defaults():
    loaded = {path.stem: load_worlds(path) for path in (ROOT / "worlds").glob("*.toml")}
    assert loaded["trap"] == Family()
    assert loaded["agreeing"] == load_worlds("agreeing")
