"""Three seeds of each main arm: do they fail as often, and in the same worlds?"""

from itertools import combinations

import evtype
from experiments.lab import labelled, main, over_floor
from experiments.study_runs import MAIN, seeded


def run(lab):
    names = {arm: [seeded(arm, seed) for seed in lab.seeds] for arm in MAIN}
    everyone = [name for group in names.values() for name in group]
    lab.train(everyone)
    scores = {name: lab.score(name) for name in everyone}
    tables = [
        labelled(table, run=name)
        for name in everyone
        for table in (evtype.estimates(scores[name]), over_floor(scores[name], lab.battery(name)))
    ]
    lab.save("seeds", tables)
    # On fresh contexts, agreement can only come from the worlds, not from shared sampling noise.
    fresh = {name: lab.score(name, context_set=1) for name in everyone}
    tables = [
        labelled(
            evtype.agreement(scores[one], others[other]), first=one, second=other, contexts=label
        )
        for group in names.values()
        for one, other in combinations(group, 2)
        for label, others in (("same", scores), ("fresh", fresh))
    ]
    if tables:
        lab.save("seeds_agreement", tables)


if __name__ == "__main__":
    main(run)
