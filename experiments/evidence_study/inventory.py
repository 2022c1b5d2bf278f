"""Each run's size, its training time, and whether it learned to read evidence at all."""

import pandas as pd

import evtype
from evtype import stats
from experiments.lab import main


def about(lab, name):
    config = lab.configs[name]
    # With balanced signs and no confounding, only reading the records beats a coin.
    easy = config.test_worlds.replace(kind="unconfounded", signs="balanced")
    scores = evtype.score(lab.run(name), worlds=easy, domain="validation", n_worlds=lab.n_worlds)
    hit = stats.share(scores["verdict"] == "hit")
    return {
        "run": name,
        "folder": lab.folder(name).name,
        "parameters": config.n_parameters,
        "steps": config.training.steps,
        "seconds": pd.read_csv(lab.folder(name) / "metrics.csv")["seconds"].iloc[-1],
        "unconfounded_hit": hit.value,
        "learned": hit.low > 0.6,
    }


def run(lab):
    lab.train(lab.configs)
    lab.save("inventory", pd.DataFrame([about(lab, name) for name in lab.configs]))


if __name__ == "__main__":
    main(run)
