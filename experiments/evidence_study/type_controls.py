"""Type against count and position: the three control edits on every mixed model."""

import evtype
from evtype.scoring import LEAST_SQUARES
from experiments.lab import by_condition, contrasts, labelled, main

EDITS = ["erase_obs", "swap_tags", "probes_first", "mirror"]


def run(lab):
    names = [
        name
        for name, config in lab.configs.items()
        if config.is_mixed and lab.folder(name).name == name
    ]
    lab.train(names)
    rates, paired = [], []
    for name in names:
        own_size = {"variables": lab.configs[name].test_worlds.variables}
        readers = {"model": lab.run(name).reader()} | (
            LEAST_SQUARES if name in ("obs_probe", "shuffled") else {}
        )
        scores = evtype.score_readers(readers, lab.battery(name, own_size), ["as_trained", *EDITS])
        rates.append(
            labelled(evtype.estimates(scores).query("measure in ['hit', 'reversed']"), run=name)
        )
        for arm, table in scores.groupby("arm", sort=False):
            tables = contrasts(
                by_condition(table), [(edit, "as_trained") for edit in EDITS], run=name, arm=arm
            )
            paired += [each.query("measure in ['hit', 'ratio_true']") for each in tables]
    lab.save("type_controls", rates)
    lab.save("type_controls_paired", paired)
    if "shuffled" in lab.configs:
        lab.save("shuffled", lab.panel("shuffled"))


if __name__ == "__main__":
    main(run)
