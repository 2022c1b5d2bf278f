"""How far an hour of training goes towards the paper's setting: the `mid` preset, by world size."""

import evtype
from evtype.experiment.configure import configure
from experiments.lab import labelled, main
from experiments.study_runs import TINY


def configs(scale, folder=None):
    return {"mid": configure("mid", settings=TINY | {"model.heads": 2} if scale == "tiny" else {})}


def run(lab):
    lab.train(["mid"])
    mid, rates, weights = lab.run("mid"), [], []
    for size in mid.config.worlds.sizes:
        traps = mid.config.test_worlds.replace(variables=size)
        options = {"worlds": traps, "n_worlds": lab.n_worlds // 2}
        scores = evtype.score(mid, conditions=["as_trained", "erase_obs"], **options)
        alone = evtype.score(mid, passive=4, probes=0, **options).assign(condition="passive_alone")
        tables = [
            evtype.summarise(each.drop(columns=["passive", "probes"], errors="ignore"))
            for each in (scores, alone)
        ]
        rates += [labelled(table, variables=size) for table in tables]
        table = evtype.weigh(mid, **options).query("disagreement == 'all'")
        weights.append(labelled(table, variables=size))
    lab.save("verdicts", rates)
    lab.save("weights", weights)
    lab.save("training", mid.metrics().astype({"step": int}))


if __name__ == "__main__":
    main(run, "reach", configs)
