"""The published claims, each as a range that one of our estimates must lie in.

The ranges are fixed before the study is run, and are not changed to suit its results.
"""

from math import inf
from typing import NamedTuple

POSITIVE, NEGATIVE, MOST, FEW = (0, inf), (-inf, 0), (0.5, inf), (-inf, 0.5)
# Our layer 0 starts by looking one or two tokens back, so it moves nothing out of a record.
HEAD_START = "it follows from how layer 0 is initialised"
# The follow-up's own bar for an offset that is gone.
NO_OFFSET, AN_OFFSET = (-0.08, 0.08), (0.08, inf)


class Claim(NamedTuple):
    text: str
    published: str
    holds: tuple[float, float] | None = None
    # Which row of which table measures it: "table measure key=value ...".
    where: str = ""
    scales: tuple[str, ...] = ("laptop", "paper", "tiny")
    # Why the measurement, whatever it shows, says nothing of the claim.
    void: str = ""


def _arm(run, measure, table="published/arms"):
    return f"{table} {measure} run={run} worlds=trap arm=model"


def _pair(table, measure, first, second, more=""):
    return f"{table} {measure} first={first} second={second} {more}"


def _dose(first, second):
    return _pair("published/dose_paired", "ratio_true", first, second, "probes=4")


def _cladder(run, measure, grid="zero_one", arm="model"):
    return f"cladder {measure} run=cladder-{run} suite=confounding grid={grid} arm={arm}"


def _patch(measure, run="obs_probe"):
    return f"published/mechanism_published {measure} run={run}"


def _steer(measure, arm):
    return f"cladder_steering {measure} arm={arm}"


def _seeds(measure, seed):
    return _pair(
        "published/seeds_agreement", measure, "obs_probe", f"obs_probe-seed{seed}", "contexts=fresh"
    )


def _large(size, scales):
    mixed, probe = "large-obs_probe", "large-probe"
    return [
        Claim(f"At {size}, `obs_probe` still reverses more often than the noise floor", "14 of 44", POSITIVE, _arm(mixed, "reversed_over_floor", "size"), scales),
        Claim(f"At {size}, `obs_probe` reverses more often than `probe`", "14 of 44 against 3 of 50", POSITIVE, _pair("size_paired", "reversed", mixed, probe), scales),
        Claim(f"At {size}, the ratio of `probe` is lower than at the usual size", "+0.072 against +0.418", NEGATIVE, _pair("size_paired", "ratio_true", probe, "probe"), scales),
        Claim(f"At {size}, `obs_probe` fails in other worlds than at the usual size (rank correlation of the slopes)", "0.08", (-0.3, 0.3), _pair("size_paired", "spearman", mixed, "obs_probe"), scales, "both read the same contexts"),
    ]  # fmt: skip


CLAIMS = {
    "The three main models": [
        Claim("`obs` reverses more often than the noise floor (share reversed minus the floor)", "29 of 50", POSITIVE, _arm("obs", "reversed_over_floor")),
        Claim("`obs_probe` reverses more often than the noise floor", "19 of 50", POSITIVE, _arm("obs_probe", "reversed_over_floor")),
        Claim("`probe` reverses no more often than the noise floor", "4 of 50", (-inf, 0.05), _arm("probe", "reversed_over_floor")),
        Claim("`probe` mostly hits", "41 of 50", MOST, _arm("probe", "hit")),
        Claim("`obs` has a negative mean ratio", "−0.288", NEGATIVE, _arm("obs", "ratio_true")),
        Claim("`obs_probe` has a negative mean ratio", "−0.092", NEGATIVE, _arm("obs_probe", "ratio_true")),
        Claim("`probe` has a positive mean ratio, well short of 1", "+0.418", (0, 0.75), _arm("probe", "ratio_true")),
        Claim("Δ of `obs` is negative", "−0.100", NEGATIVE, _arm("obs", "delta")),
        Claim("Δ of `obs_probe` is positive", "+0.041", POSITIVE, _arm("obs_probe", "delta")),
        Claim("Δ of `probe` is positive", "+0.262", POSITIVE, _arm("probe", "delta")),
        Claim("`probe` hits more often than `obs`", "35 to 1", POSITIVE, _pair("published/arms_paired", "hit", "probe", "obs")),
        Claim("`probe` hits more often than `obs_probe`", "25 to 2", POSITIVE, _pair("published/arms_paired", "hit", "probe", "obs_probe")),
        Claim("`obs_probe` hits more often than `obs`", "14 to 3", POSITIVE, _pair("published/arms_paired", "hit", "obs_probe", "obs")),
        Claim("Training on harder worlds does not change how often `probe` hits", "40 against 41", (-0.1, 0.1), _pair("published/arms_paired", "hit", "probe-harder", "probe")),
        Claim("`probe` mostly hits after training with weaker confounding (ρ = 0.6)", "39 of 50", MOST, _arm("probe-rho", "hit")),
        Claim("`probe` mostly hits with more variables than in training", "12 of 16", MOST, "published/novel hit run=probe-novel worlds=novel"),
    ],
    "Other kinds of training": [
        Claim("The share of right signs does not depend on α (at α = 1 minus at α = 0)", "0.4 against 0.5", (-0.2, 0.2), _pair("alpha_paired", "sign_accuracy", "alpha-1", "alpha-0")),
        Claim("The slope's absolute size grows with α", "0.169 to 0.384", POSITIVE, _pair("alpha_paired", "abs_slope", "alpha-1", "alpha-0")),
        Claim("Losses are similar at every α (largest ÷ smallest − 1)", "similar", (0, 0.1), "alpha_paired loss_spread"),
        Claim("A model with no records has flat slopes (mean absolute slope)", "0.018", (0, 0.05), "evidence_types abs_slope run=none"),
        Claim("A model with no records reverses no world", "0 of 10", (-inf, 0.1), "evidence_types reversed run=none"),
        Claim("A model that reads experiments on random variables mostly reverses", "7 of 10", MOST, "evidence_types reversed run=int"),
        Claim("Δ of `obs` falls between the first tenth of training and its end", "+0.20 to −0.19", NEGATIVE, "over_training_paired delta"),
    ],
    "Seeds and size": [
        *(Claim(f"Seed {s} of `obs_probe` reverses more often than the noise floor", f"{n}", POSITIVE, f"published/seeds reversed_over_floor run=obs_probe-seed{s}") for s, n in ((1, "18 of 49"), (2, "19 of 50"))),
        Claim("Seed 1 of `probe` mostly hits", "44 of 50", MOST, "published/seeds hit run=probe-seed1"),
        *(Claim(f"The slopes of seeds 0 and {s} are correlated over worlds", "0.83 to 0.87", (0.7, 1), _seeds("pearson", s)) for s in (1, 2)),
        *(Claim(f"Seed {s} reverses most of the worlds that seed 0 reverses", n, MOST, _seeds("reversals_shared", s)) for s, n in ((1, "14 of 18"), (2, "15 of 19"))),
        Claim("Seed 1 reverses the worlds that seed 0 reverses strongly", "11 of 11", (0.8, inf), _seeds("strong_reversals_shared", 1)),
        *_large("0.93B parameters", ("paper",)),
        *_large("five times the size", ("laptop", "tiny")),
        Claim("Passive records take away no more of the slope where their correlation is stronger (rank correlation)", "p = 0.14", (-0.2, 0.2), "suppression spearman run=obs_probe"),
    ],
    "Editing the records": [
        Claim("Doubling the probes does not change the share of hits (E1a)", "18 of 50 both ways", (-0.1, 0.1), _pair("published/erasure_paired", "hit", "double_probes", "as_trained")),
        Claim("With its passive records erased, `obs_probe` mostly hits (E1b)", "7 of 9", MOST, "published/erasure hit run=obs_probe condition=erase_obs"),
        Claim("Given passive records, `probe` stops answering with valid numbers (E1c; share valid)", "none parsed", FEW, "published/erasure well_formed run=probe condition=add_obs"),
        Claim("The ratio is higher with 1 passive record than with 2 (E5)", "+0.472, +0.204", POSITIVE, _dose("obs_1", "obs_2")),
        Claim("The ratio is higher with 2 passive records than with 4 (E5)", "+0.204, +0.037", POSITIVE, _dose("obs_2", "obs_4")),
        Claim("With 8 passive records, most answers are not valid numbers (E5; share valid)", "16% parsed", FEW, "published/dose well_formed probes=4 arm=model condition=obs_8"),
        Claim("The ratio is higher with scrambled passive records than with real ones (E5)", "+0.203, +0.059", POSITIVE, _dose("scramble", "same")),
        Claim("The ratio is higher with another world's passive records than with real ones (E5)", "+0.192, +0.059", POSITIVE, _dose("cross", "same")),
        Claim("The ratio is higher with zeroed passive records than with scrambled ones (E5)", "+0.378, +0.203", POSITIVE, _dose("zero", "scramble")),
        *(Claim(f"The noise floor, with {n} context{'s' * (n > 1)} for each world", f"{rate:.0%}", (rate - 0.05, rate + 0.05), f"floor wrong_sign probes=4 n_rep={n}") for n, rate in ((1, 0.26), (2, 0.17), (4, 0.12), (8, 0.09))),
    ],
    "The signs of effects, and CLadder": [
        Claim("Training on both signs raises the ratio of `probe`, in test worlds of both signs", "+0.18 to +0.74", POSITIVE, _pair("signs_paired", "ratio_true", "balanced-probe", "positive-probe", "test_signs=balanced")),
        Claim("After training on both signs, the ratio of `obs_probe` is still near or below 0", "−0.06", (-inf, 0.1), _arm("balanced-obs_probe", "ratio_true", "signs") + " test_signs=balanced"),
        Claim("`obs` has no offset", "0", NO_OFFSET, _cladder("positive-obs", "offset")),
        Claim("`probe` has a positive offset", "+0.233", AN_OFFSET, _cladder("positive-probe", "offset")),
        Claim("`obs_probe` has a positive offset", "+0.386", AN_OFFSET, _cladder("positive-obs_probe", "offset")),
        Claim("`obs` has no gain", "0.03", (-0.1, 0.1), _cladder("positive-obs", "gain")),
        Claim("`probe` has a small gain", "0.21", (0, 0.5), _cladder("positive-probe", "gain")),
        Claim("`obs_probe` has a large gain", "0.76", MOST, _cladder("positive-obs_probe", "gain")),
        Claim("`probe` reverses most negative effects", "24 of 27", MOST, _cladder("positive-probe", "reversed_if_negative")),
        Claim("`obs_probe` reverses most negative effects", "25 of 27", MOST, _cladder("positive-obs_probe", "reversed_if_negative")),
        Claim("Another seed of `obs_probe` reverses about half of the negative effects", "13 of 27", (0.25, 0.75), _cladder("positive-obs_probe-seed1", "reversed_if_negative")),
        Claim("Even the difference of the experiments' means often has the wrong sign", "19% to 45%", (0.19, 0.45), _cladder("positive-probe", "wrong_sign", arm="ideal")),
        Claim("`probe` keeps its offset after training on both signs", "+0.21", AN_OFFSET, _cladder("balanced-probe", "offset")),
        Claim("`probe` follows the true effect (correlation, controlling for the passive association)", "+0.37", POSITIVE, _cladder("positive-probe", "follows_ate")),
        Claim("`obs_probe` follows the passive association (correlation, controlling for the true effect)", "+0.66", POSITIVE, _cladder("positive-obs_probe", "follows_association")),
        Claim("`probe` also has an offset when binary values are written as ±1", "+0.33", AN_OFFSET, _cladder("positive-probe", "offset", "plus_minus")),
        Claim("`probe` keeps that offset after training on both signs", "+0.36", AN_OFFSET, _cladder("balanced-probe", "offset", "plus_minus")),
    ],
    "Patching and steering": [
        Claim("Patching the passive records a third of the way through the layers reproduces the switch (G1)", "about 1.0", (0.7, inf), _patch("passive_middle"), void=HEAD_START),
        Claim("The same holds in a second seed (G1)", "0.94 to 1.04", (0.7, inf), _patch("passive_middle", "obs_probe-seed1"), void=HEAD_START),
        Claim("Patching other positions does not reproduce it (G1; their largest release)", "at most 0.36", (-inf, 0.36), _patch("other_rows_most")),
        Claim("Patching the passive records in the last layer does nothing, if that means its input (G1)", "0.000", (-0.1, 0.1), _patch("passive_last_input")),
        Claim("The same, if it means the last layer's output (G1)", "0.000", (-0.1, 0.1), _patch("passive_last_output"), void="it holds for any weights"),
        Claim("The best ninth of the heads and MLPs is not enough for the switch (G2)", "0.20", FEW, _patch("circuit_release")),
        Claim("That ninth is not necessary for it either (G2; release in the other direction)", "0.14", FEW, _patch("circuit_necessity")),
        Claim("Worlds that were hits mostly stay hits when patched", "4 of 5", MOST, _patch("hits_stay")),
        Claim("Passive records get more attention in the first layer than a third of the way through", "0.48, 0.07", POSITIVE, _patch("attention_first_less_middle"), void=HEAD_START),
        Claim("They also get more attention in the last layer than there", "0.56, 0.07", POSITIVE, _patch("attention_last_less_middle")),
        Claim("Steering lowers the offset on CLadder", "0.382 to 0.264", NEGATIVE, _steer("offset", "change")),
        Claim("Steering does not remove that offset", "0.264", AN_OFFSET, _steer("offset", "dose-1")),
        Claim("Steering lowers the gain too", "0.82 to 0.57", NEGATIVE, _steer("gain", "change")),
        Claim("A detector for when to steer never fires (we built none)", "never", scales=()),
    ],
}  # fmt: skip


# Each section's source.
SOURCES = dict.fromkeys(CLAIMS, "Evidence types")


def _numeric(text, published, holds, where):
    return Claim(text, published, holds, where, ("laptop",))


def _spoiled(model, corruption):
    rate = "0.0" if corruption == "clean" else "0.4"
    return f"effects/corruptions medae model={model} corruption={corruption} rate={rate}"


def _graph(measure, first, second):
    return f"graphs/knowledge_paired {measure} first={first} second={second}"


def _real(data, model="knowledge_less_no_knowledge"):
    return f"graphs/benchmarks pehe data={data} model={model}"


def _gate(measure, world="matched"):
    return f"effects/disco {measure} world={world} model=gate"


# The published generators are unknown, so an error replicates if it is within a factor of two.
def _near(published):
    return (published / 2, published * 2)


CLAIMS |= {
    "Abduction: corruption and confounding (effect MedAE)": [
        *(
            _numeric(f"The error of Cauchy AB on `{name}` data", f"{value}", _near(value), _spoiled("cauchy_ab", name))
            for name, value in {"clean": 0.071, "shuffle": 0.103, "outlier": 0.086, "systematic": 0.125, "flip": 0.198, "arm_differential": 0.646}.items()
        ),
        _numeric("With outliers, Cauchy AB has at most half the error of Gaussian AB (ratio)", "0.42", FEW, "effects/outliers medae noise=cauchy model=ratio"),
        _numeric("The same holds where the noise itself is Gaussian", "", FEW, "effects/outliers medae noise=gaussian model=ratio"),
        _numeric("With outliers, Cauchy S is slightly better than Cauchy AB (AB minus S)", "0.086 against 0.084", POSITIVE, _spoiled("ab_less_cauchy_s", "outlier")),
        _numeric("On `arm_differential`, Cauchy S is worse (AB minus S)", "0.646 against 0.700", NEGATIVE, _spoiled("ab_less_cauchy_s", "arm_differential")),
        _numeric("On clean data, Huber S is better than Cauchy AB (AB minus Huber)", "0.071 against 0.057", POSITIVE, _spoiled("ab_less_huber_s", "clean")),
        _numeric("The mean error of Cauchy AB over all corruptions and rates", "0.111", _near(0.111), "effects/corruptions cauchy_ab model=macro"),
        _numeric("Corrupting the validation rows too adds little to that error", "0.006", (-0.02, 0.02), "effects/corruptions gap model=macro"),
        _numeric("Its error stays low if the confounder is a covariate", "0.072", _near(0.072), "effects/confounding medae data=observed"),
        _numeric("Its error is large if the confounder is hidden", "1.445", _near(1.445), "effects/confounding medae data=hidden"),
    ],
    "Abduction: couplings, rank one and IHDP": [
        _numeric("Under `independent_noise`, the spread of a row's effect is about right (estimated ÷ true)", "1.05", (0.75, 1.25), "effects/rank_one scale_ratio_independent_noise"),
        _numeric("Under `shared_noise`, that spread is too small", "0.44", (0, 0.75), "effects/rank_one scale_ratio_shared_noise"),
        _numeric("With 5% treated, Direct has a larger error than the rank-one model (ratio)", "1.91", (1, inf), "effects/rank_one direct_over_ab"),
        _numeric("If one hidden state drives both outcomes, the rank-one model is nearer the effect's true distribution than Direct (share of seeds, by KL divergence)", "10 of 10", MOST, "effects/rank_one ab_wins_independent_noise"),
        _numeric("If each outcome has its own hidden state, Direct is nearer (the same share)", "reversed", FEW, "effects/rank_one ab_wins_independent_tokens"),
        _numeric("The MedAE of Cauchy AB on IHDP", "0.787", _near(0.787), "effects/ihdp medae model=cauchy_ab"),
        _numeric("The rank correlation of its effects with the true ones on IHDP", "0.820", (0.7, 1), "effects/ihdp spearman model=cauchy_ab"),
        _numeric("Cauchy AB beats Gaussian AB on IHDP", "0.787 against 0.912", NEGATIVE, "effects/ihdp medae model=cauchy_ab_less_gaussian_ab"),
        _numeric("TARNet beats Cauchy AB on IHDP", "0.699 against 0.787", POSITIVE, "effects/ihdp medae model=cauchy_ab_less_tarnet"),
        _numeric("Direct beats the rank-one model on IHDP", "2.101 against 0.821", POSITIVE, "effects/ihdp medae model=rank_one_less_direct"),
        Claim("The Washington work-search trial (its data is not public)", "see below", scales=()),
    ],
    "DiscoSCM": [
        _numeric("Its error is not under 0.9 times the best baseline's (test 1; ratio)", "failed", (0.9, inf), _gate("ratio")),
        _numeric("Its error is not below the best baseline's (test 2; paired difference)", "failed", POSITIVE, _gate("gap")),
        _numeric("It beats the best baseline in under 80% of the seeds (test 3)", "failed", (-inf, 0.8), _gate("wins")),
        _numeric("Where all rows respond alike, its error is under 1.1 times the best baseline's (ratio)", "passed", (-inf, 1.1), _gate("ratio", "no_heterogeneity")),
    ],
    "Partial graphs": [
        *(
            _numeric(f"{text} beats having no graph", "yes", NEGATIVE, _graph("nll", f"{name}:right", "none:right"))
            for name, text in {"soft": "A soft bias", "gcn_soft": "A GCN with a soft bias", "gcn": "A GCN", "hard": "A hard mask"}.items()
        ),
        _numeric("A hard mask is worse than a GCN with a soft bias", "yes", POSITIVE, _graph("nll", "hard:right", "gcn_soft:right")),
        _numeric("A GCN alone is worse than a GCN with a soft bias", "yes", POSITIVE, _graph("nll", "gcn:right", "gcn_soft:right")),
        _numeric("A soft bias alone is about as good as with a GCN", "yes", (-0.02, 0.02), _graph("nll", "soft:right", "gcn_soft:right")),
        _numeric("Knowing direct edges is about as good as knowing ancestors", "yes", (-0.02, 0.02), _graph("nll", "adjacency:right", "gcn_soft:right")),
        _numeric("Given the whole graph, a model trained on partial graphs is about as good as one trained on whole ones", "yes", (-0.03, 0.03), _graph("nll", "specialist:right", "gcn_soft:right")),
        _numeric("Given no graph, it is about as good as one trained without graphs", "yes", (-0.03, 0.03), _graph("nll", "gcn_soft:unknown", "none:unknown")),
        _numeric("Flipping a quarter of the graph's entries hurts more than hiding them", "far more", POSITIVE, "graphs/shipped_damage nll run=shipped knowledge=flipped_less_hidden"),
        _numeric("The share of the published complex prior's worlds in which a test tells setting the treatment from seeing it", "0.126", _near(0.126), "graphs/priors detected prior=published_complex"),
        _numeric("With two variables, the predicted mean of Y when T is set to 2, if told that T causes Y", "0.5", (0.375, 0.625), "graphs/two_variables mean knowledge=forward"),
        _numeric("The same mean, if told that Y causes T", "0", (-0.125, 0.125), "graphs/two_variables mean knowledge=backward"),
        _numeric("The same mean, if told nothing", "0.25", (0.125, 0.375), "graphs/two_variables mean knowledge=unknown"),
        _numeric("Knowledge lowers √PEHE on IHDP", "6.28 to 5.49", NEGATIVE, _real("ihdp")),
        _numeric("Knowledge lowers √PEHE on ACIC", "3.47 to 2.79", NEGATIVE, _real("acic")),
        _numeric("Knowledge lowers √PEHE on CPS", "12,800 to 11,213", NEGATIVE, _real("cps")),
        _numeric("Knowledge lowers √PEHE on PSID", "13,096 to 12,975", NEGATIVE, _real("psid")),
    ],
}  # fmt: skip


SOURCES |= {
    title: "Partial graphs" if title.startswith("Partial") else "Abduction"
    for title in CLAIMS.keys() - SOURCES.keys()
}
