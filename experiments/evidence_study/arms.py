"""The arms on the same worlds, beside the reference readers, with every paired test."""

from dataclasses import replace
from itertools import combinations

import pandas as pd

import evtype
from evtype import stats
from evtype.evidence import SampleConfig
from evtype.files import write_text
from evtype.scoring.scorer import consult
from experiments.lab import contrasts, labelled, main
from experiments.study_runs import ARMS, WITH_NUMERIC


def squared_error(lab, name):
    """The GPT and the numeric network on fresh samples of their own training stream."""
    stream = replace(
        lab.configs[name].stream(),
        seed=2**32,
        n_worlds=lab.n_worlds,
        samples=SampleConfig(draws=128),
    )
    batches = [stream.at(step) for step in range(10)]
    row = {"run": name}
    for label, reader in {
        "model": lab.run(name).reader(),
        "numeric": lab.run(f"numeric-{name}").reader(),
    }.items():
        errors = [
            consult(reader, each.evidence, each.queries).value - each.mean_answers
            for each in batches
        ]
        row |= stats.mean([mean for error in errors for mean in (error**2).mean(1)]).columns(label)
    return row


def run(lab):
    twinned = [name for name in WITH_NUMERIC if f"numeric-{name}" in lab.configs]
    lab.train([*ARMS, *twinned])
    lab.save("arms", [lab.panel(arm) for arm in ARMS])
    twins = [(f"numeric-{arm}", arm) for arm in ARMS if arm in twinned]
    scores = {name: lab.score(name) for name in (*ARMS, *(twin for twin, _ in twins))}
    pairs = [pair[::-1] for pair in combinations(ARMS, 2)] + twins
    lab.save("arms_paired", contrasts(scores, pairs))
    lab.save(
        "arms_worlds",
        [labelled(scores[arm][["world", "ratio_true", "verdict"]], run=arm) for arm in ARMS],
    )
    lab.save("stream_error", pd.DataFrame([squared_error(lab, name) for name in twinned]))
    write_text(lab.results / "world.json", evtype.show(lab.run("obs_probe")).model_dump_json())


if __name__ == "__main__":
    main(run)
