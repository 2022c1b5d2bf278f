"""Every run of the study, by name, at each scale."""

from evtype.experiment.configure import configure
from evtype.training.kinds import parse_config

MAIN = ("obs", "obs_probe", "probe")
ARMS = (*MAIN, "probe-harder", "probe-rho")
ALPHAS = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)
SEEDS = (0, 1, 2)
TRAP_SHARES = (0.0, 0.5, 1.0)
SNAPSHOTS = (0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0)  # Of the `obs` arm's steps.
WITH_NUMERIC = (*ARMS, "shuffled", *(f"traps-{share:g}" for share in TRAP_SHARES))

# What differs between the scales. A recipe cell flips one part from that scale's default.
SLOWER = {"training.steps": 3000}
WEAKER = {"worlds.cause_on_outcome": [0.25, 0.6], "test_worlds.cause_on_outcome": [0.5, 1.0]}
LAPTOP = {
    "preset": "default",
    "harder": {"worlds.variables": [5, 6, 7], "training.steps": 2000},
    "novel": {"worlds.names": 8, "training.steps": 2000},
    "novel_variables": (6, 7, 8),
    "large": {"model.layers": 4, "model.width": 128, "model.mlp_width": 240},
    "recipe": {
        "order": {"prompt.order": "name", **SLOWER},
        "number_line": {"model.number_line": False, **SLOWER},
        "look_back": {"model.look_back": [], **SLOWER},
        "intercepts": {"worlds.intercept_sd": 0, **SLOWER},
    },
}
PAPER = {
    "preset": "paper",
    "harder": {"worlds.variables": list(range(9, 17))},
    "novel": {},
    "novel_variables": (13, 14, 15, 16),
    "large": {"preset": "large"},
    "recipe": {
        "order": {"prompt.order": "query_first"},
        "number_line": {"model.number_line": True},
        "look_back": {"model.look_back": [1, 1, 2, 2, 3]},
        "intercepts": {"worlds.intercept_sd": 0.5},
    },
}
SCALES = {"laptop": LAPTOP, "paper": PAPER, "tiny": LAPTOP}
# The tiny scale only proves that the scripts run.
TINY = {
    "training.steps": 10,
    "training.batch": 2,
    "watch.worlds": 1,
    "model.layers": 2,
    "model.width": 8,
}


def seeded(arm, seed):
    return f"{arm}-seed{seed}" if seed else arm


def _changes(scale):
    """Each run's evidence type, and how it differs from the scale's preset."""
    cells = {seeded(arm, seed): (arm, {"seed": seed}) for seed in SEEDS for arm in MAIN}
    cells |= {name: (name, {}) for name in ("none", "int")}
    cells |= {f"alpha-{alpha:g}": ("obs", {"evidence.alpha": alpha}) for alpha in ALPHAS}
    cells |= {
        "probe-harder": ("probe", WEAKER | scale["harder"]),
        "probe-rho": ("probe", {"worlds.rho": 0.6}),
        "probe-novel": ("probe", scale["novel"]),
        "shuffled": (
            "obs_probe",
            {"evidence.passive": 3, "evidence.probes": 3, "evidence.shuffle": True},
        ),
    }
    cells |= {f"large-{arm}": (arm, scale["large"]) for arm in MAIN[1:]}
    for signs in ("positive", "balanced"):
        cells |= {f"{signs}-{arm}": (arm, {"worlds.signs": signs}) for arm in MAIN}
        small = {"worlds.signs": signs, "worlds.variables": [2, 3, 4]}
        cells |= {f"cladder-{signs}-{arm}": (arm, small) for arm in MAIN}
    cells["cladder-positive-obs_probe-seed1"] = (
        "obs_probe",
        {**cells["cladder-positive-obs_probe"][1], "seed": 1},
    )
    cells |= {f"recipe-{part}": ("obs_probe", change) for part, change in scale["recipe"].items()}
    for share in TRAP_SHARES:
        mixture = {"worlds.kind": {"opposed": share, "unconfounded": 1 - share}, "worlds.rho": 0.9}
        cells[f"traps-{share:g}"] = ("obs_probe", mixture)
    return cells


def configs(scale_name):
    scale, tiny = SCALES[scale_name], TINY if scale_name == "tiny" else {}
    resolved = {}
    for name, (evidence, changes) in _changes(scale).items():
        settings = {"evidence.type": evidence, **changes, **tiny}
        resolved[name] = configure(settings.pop("preset", scale["preset"]), settings=settings)

    plain_obs = resolved["obs"]
    steps = [round(share * plain_obs.training.steps) for share in SNAPSHOTS]
    watched = plain_obs.replace(watch=plain_obs.watch.replace(snapshots=steps))
    resolved = {
        name: watched if config == plain_obs else config for name, config in resolved.items()
    }

    numeric = configure("numeric", settings=tiny)
    for name in WITH_NUMERIC:
        own = {key: getattr(numeric, key) for key in ("model", "training", "samples", "watch")}
        resolved[f"numeric-{name}"] = parse_config(dict(resolved[name]) | own)
    return resolved
