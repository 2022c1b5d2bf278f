"""How the folders here were made, by evtype 0.1.0 (commit cc680c7).

    PYTHONPATH=A_CHECKOUT_OF_THAT_COMMIT OMP_NUM_THREADS=1 python -P make.py EMPTY_FOLDER

`demo-stopped` has the manifest of `evtype demo --out demo-stopped`, stopped with Ctrl-C.

They stand for what users have on disk, so never make them again with later code.
"""

import json
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import evtype

COMMON = {
    "training.steps": 12,
    "training.batch": 4,
    "training.warmup": 2,
    "training.precision": "float32",
    "watch.every": 4,
    "watch.worlds": 2,
}
SETTINGS = {
    "gpt": {
        **COMMON,
        "model.layers": 2,
        "model.width": 4,
        "model.heads": 1,
        "model.mlp_width": 4,
        "model.look_back": [1],
        "watch.snapshots": [2],
    },
    "numeric": {
        **COMMON,
        "evidence.type": "probe",
        "model.kind": "numeric",
        "model.layers": 1,
        "model.width": 4,
    },
    "partial_graph": {
        **COMMON,
        "model.kind": "partial_graph",
        "model.layers": 1,
        "model.width": 4,
        "model.heads": 1,
        "model.mlp_width": 4,
        "model.bars": 8,
        "tasks.rows": [16, 24],
        "prior.nodes": [3, 4],
    },
}
FINISHED = {"gpt": "gpt", "numeric": "sweep/runs/seed=0", "partial_graph": "partial_graph"}


def answers(folder, kind):
    """What a finished run says of a few test worlds."""
    if kind != "partial_graph":
        return evtype.score(folder, n_worlds=3, device="cpu")["delta"].tolist()
    x = [[row % 5] for row in range(24)]
    t = [row % 2 for row in range(24)]
    y = [row % 7 + 3 * (row % 2) for row in range(24)]
    return evtype.effects.PartialGraph(run=folder).fit(y, t, X=x).effect(x[:3]).tolist()


def stop(task, done, total):
    if done == 5:
        signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    evtype.sweep(out / "sweep", {"seed": [0]}, settings=SETTINGS["numeric"])
    for kind, settings in SETTINGS.items():
        evtype.train(out / FINISHED[kind], settings=settings)
        with suppress(KeyboardInterrupt):
            evtype.train(out / f"{kind}-stopped", settings=settings, progress=stop)
    found = {kind: answers(out / folder, kind) for kind, folder in FINISHED.items()}
    (out / "answers.json").write_text(json.dumps(found, indent=2) + "\n")
    for lock in out.rglob(".lock"):
        lock.unlink()
    shutil.rmtree(out / "gpt-stopped/snapshots")  # The same as those of the finished run.
