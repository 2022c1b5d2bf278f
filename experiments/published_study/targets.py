"""What `paper_small` must show on each seed: its loss, and its verdicts by two separate routes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

import evtype
from evtype import stats
from evtype.models.batches import make_batch
from experiments import published_runs
from experiments.lab import labelled, main
from experiments.study_runs import MAIN, seeded

VALIDATION_SEED = 2**32  # No run trains on this stream.
CONDITIONS = {"obs_probe": ["as_trained", "erase_obs"]}


@torch.inference_mode()
def losses(lab, run):
    """The mean cross-entropy of each of a fixed set of contexts, in the run's own format."""
    stream = replace(evtype.open_run("obs_probe").config.stream(), seed=VALIDATION_SEED)
    model, found = run.model("cpu"), []
    for step in range(16 * lab.n_worlds // 5):
        batch = make_batch(stream.at(step), run.config.prompt)
        log_p = model(torch.from_numpy(batch.tokens), *model.place(batch.tree)).log_softmax(-1)
        found.append(-(batch.labels * log_p.numpy()).sum(-1).mean(1))
    return np.concatenate(found)


def through_transformers(folder):
    """A reader that shares no code with evtype's formats or model."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = (
        kind.from_pretrained(folder / "model") for kind in (AutoTokenizer, AutoModelForCausalLM)
    )

    def cell(column, value):
        count = int(np.clip(round(2 * value), -9, 9))
        return f"{'abcde'[column]} {count:+d}".replace("+0", "0")

    def text(values, targets):
        return " ".join(
            ("<obs> " if target < 0 else f"<do> {cell(target, record[target])} ")
            + " ".join(cell(*each) for each in enumerate(record))
            for record, target in zip(values, targets, strict=True)
        )

    @torch.inference_mode()
    def reader(evidence, queries):
        answers = []
        for at, context in enumerate(map(text, evidence.values, evidence.target, strict=True)):
            asked = f"{context} <ask> {{}} {'abcde'[evidence.outcome[at]]}"
            answers += [asked.format(cell(evidence.cause[at], x)) for x in queries.value[at]]
        ids = tokenizer(answers, return_tensors="pt")["input_ids"]
        logits = torch.cat([model(part, logits_to_keep=1).logits[:, 0] for part in ids.split(80)])
        return (logits[:, :19].softmax(-1) @ (torch.arange(-9, 10) / 2)).view(len(evidence), -1)

    return reader


def run(lab):
    names = {seeded(arm, seed): (arm, seed) for arm in MAIN for seed in lab.seeds}
    lab.train(names, twins=False)
    reference, rows, verdicts = losses(lab, evtype.open_run("obs_probe")), [], []
    for name, (arm, seed) in names.items():
        if arm == "obs_probe":
            own = losses(lab, lab.run(name))
            row = {
                "seed": seed,
                "contexts": len(own),
                "loss": own.mean(),
                "shipped": reference.mean(),
            }
            rows.append(row | stats.mean(own - reference).columns("difference"))
        readers = {
            "evtype": lab.run(name).reader(),
            "transformers": through_transformers(lab.folder(name)),
        }
        scores = evtype.score_readers(readers, lab.battery(name), CONDITIONS.get(arm, "as_trained"))
        verdicts.append(labelled(evtype.summarise(scores), run=arm, seed=seed))
    lab.save("loss", pd.DataFrame(rows), digits=5)
    lab.save("targets", verdicts)


if __name__ == "__main__":
    main(run, "published", published_runs.configs)
