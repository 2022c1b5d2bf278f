"""The ways of training that were tried as cures, at equal compute."""

import numpy as np

from evtype.experiment.configure import configure
from evtype.training.kinds import parse_config
from experiments.study_runs import SEEDS, TINY

SCREEN_SEED, SCREEN_STEPS = 10, 6000
TRAP_SHARES = (0.0, 0.03, 0.1, 0.25, 0.5)


def confounded(share):
    """This share of worlds is confounded against the effect, and half as many along with it."""
    kinds = {"opposed": share, "agreeing": share / 2, "unconfounded": 1 - 1.5 * share}
    return {"worlds.kind": kinds}


# Every later idea is tried on top of this one.
FOCUS = confounded(0.5) | {"mix.pair": 0.6}
IDEAS = {
    "longer": {},
    "more_traps": confounded(0.5),
    "focus": FOCUS,
    "varied": FOCUS | {"mix.passive": [0, 2, 4, 6], "mix.probes": [1, 2, 3], "mix.shuffled": 0.5},
    "curriculum": FOCUS | {"mix.passive": [0, 2, 4], "mix.vary_until": 0.5},
    "foreign": FOCUS | {"mix.foreign": 0.25},
    "scrambled": FOCUS | {"mix.scrambled": 0.25},
    "distilled": FOCUS,
    "deeper": FOCUS | {"model.layers": 4},
    # Patching shows that a tag reaches the numbers through the one head that looks two back.
    "tag_heads": FOCUS | {"model.look_back": [1, 1, 2, 2]},
    "binary": FOCUS | {"mix.binary": 0.15},
}


def work_per_step(config):
    """Tokens times layers. The last layer runs in full on answer rows only, so it counts less."""
    stream, network = config.stream(), config
    steps = np.linspace(0, config.training.steps - 1, min(60, config.training.steps), dtype=int)
    tokens = np.mean([network.batch(stream.at(step)).n_tokens for step in steps])
    return tokens * (config.model.layers - 0.7)


def with_work_of(config, other):
    ratio = work_per_step(other) / work_per_step(config)
    steps = other.training.steps if abs(ratio - 1) < 0.03 else round(other.training.steps * ratio)
    return config.replace(training=config.training.replace(steps=steps))


def screens(folder, tiny=False):
    small = TINY if tiny else {}
    common = {"seed": SCREEN_SEED, "training.steps": SCREEN_STEPS, "training.compile": False}
    changes = {f"traps-{s:g}": FOCUS | confounded(s) for s in TRAP_SHARES}
    found = {
        f"numeric-{name}": configure("numeric", settings={"seed": SCREEN_SEED} | change | small)
        for name, change in changes.items()
    }
    plain = configure(settings=common | small)
    for name, change in (IDEAS | changes).items():
        found[name] = with_work_of(configure(settings=common | change | small), plain)
    taught = found["distilled"]
    found["distilled"] = taught.replace(
        mix=taught.mix.replace(teacher=str(folder / "numeric-traps-0.5"))
    )
    return found


def finalists(tiny=False):
    """The `cured` preset with three seeds, and the runs that it is compared with."""
    small = TINY if tiny else {}
    found = {f"cured-{seed}": configure("cured", settings={"seed": seed} | small) for seed in SEEDS}
    cured = found["cured-0"]
    two_probes = cured.replace(
        evidence={"type": "probe", "probes": 2}, mix=cured.mix.replace(passive=(), probes=())
    )
    found["two_probes"] = with_work_of(two_probes, cured)
    numeric = configure("numeric", settings=small)
    own = {key: getattr(numeric, key) for key in ("model", "training", "samples")}
    return found | {"numeric-cured": parse_config(dict(cured) | own)}


def configs(scale, folder):
    return screens(folder, scale == "tiny") | finalists(scale == "tiny")
