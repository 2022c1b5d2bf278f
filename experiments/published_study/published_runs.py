"""The runs in the paper's record format, by name."""

from evtype.experiment.configure import configure
from evtype.training.kinds import parse_config
from experiments.cure_runs import FOCUS, confounded
from experiments.study_runs import LAPTOP, MAIN, SEEDS, TINY, WEAKER, seeded

# The studies of training need many runs, so theirs are a sixth shorter than the preset's.
SHORT = {"training.steps": 5000}
SNAPSHOTS = (0.04, 0.08, 0.16, 0.24, 0.34, 0.5, 0.66, 0.84)  # Of the mixed arm's steps.
# Ever more of the training queries are about a trap. The last is the cure.
TRAP_LEVELS = {
    "short": {},
    "traps-0.25": FOCUS | confounded(0.25),
    "cured": FOCUS,
}


def recipes():
    """The mixed arm as the preset trains it, and with parts of that recipe taken away."""
    stages = [stage.model_dump() for stage in configure("paper_small").curriculum]
    drawn = [
        each | {"samples": each["samples"] | {"labels": "drawn", "draws": 16}} for each in stages
    ]
    return {
        "short": {},
        "drawn_labels": {"curriculum": drawn},
        "no_curriculum": {"curriculum": []},
    }


def configs(scale, folder=None):
    tiny = TINY if scale == "tiny" else {}

    def run(arm, changes, snapshots=False):
        config = configure("paper_small", settings={"evidence.type": arm, **changes, **tiny})
        steps = sorted({max(1, round(share * config.training.steps)) for share in SNAPSHOTS})
        return config.replace(watch=config.watch.replace(snapshots=steps * snapshots))

    found = {}
    for seed in SEEDS[: 1 if tiny else None]:
        found |= {seeded(arm, seed): run(arm, {"seed": seed}) for arm in MAIN}
        for name, changes in TRAP_LEVELS.items():
            found[seeded(name, seed)] = run("obs_probe", SHORT | changes | {"seed": seed})
        for name, changes in recipes().items():
            found[seeded(name, seed)] = run(
                "obs_probe", SHORT | changes | {"seed": seed}, snapshots=True
            )
    found["probe-harder"] = run("probe", WEAKER | LAPTOP["harder"])
    found["probe-rho"] = run("probe", {"worlds.rho": 0.6})
    found["probe-novel"] = run("probe", LAPTOP["novel"])

    numeric = configure("numeric", settings=tiny)
    own = {
        key: getattr(numeric, key) for key in ("model", "training", "samples", "watch", "prompt")
    }
    twins = [name for name in found if name in MAIN or name.split("-seed")[0] in TRAP_LEVELS]
    return found | {
        f"numeric-{name}": parse_config(dict(found[name]) | own | {"curriculum": ()})
        for name in twins
    }
