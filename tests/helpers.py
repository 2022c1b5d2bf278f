import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from evtype.lm.config import ModelConfig
from evtype.lm.init import new_model
from evtype.lm.reader import ModelReader
from evtype.lm.readout import Readout
from evtype.lm.tokenizer import Format

ROOT = Path(__file__).parent.parent
EVTYPE = [sys.executable, "-m", "evtype"]
TINY = {
    "model.layers": 2,
    "model.width": 16,
    "model.heads": 2,
    "model.mlp_width": 16,
    "training.batch": 4,
    "training.warmup": 2,
    "samples.draws": 4,
    "watch.worlds": 2,
}


def flags(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


def cli(*arguments, **options):
    return subprocess.run(
        [*EVTYPE, *map(str, arguments)], capture_output=True, text=True, **options
    )


def weights(run):
    return (Path(run) / "model" / "model.safetensors").read_bytes()


def random_reader(digits=1, order="query_first", decoding="expectation", layers=3):
    """Large random weights, so that every site matters to the answer."""
    form = Format(resolution=0.5 / 5 ** (digits - 1), digits=digits, order=order)
    config = ModelConfig(layers=layers, width=32, heads=4, mlp_width=48)
    model = new_model(config, form, seed=0).requires_grad_(False)
    generator = torch.Generator().manual_seed(1)
    for parameter in model.parameters():
        parameter.normal_(std=0.25, generator=generator)
    # Favour numerals, so that greedy answers are often well formed.
    model.head.weight[19:] *= 0.2
    return ModelReader(model, Readout(form, decoding))


def cladder_entries(n=8):
    """Confounded models in CLadder's schema, with their ATE from the back-door formula."""
    rng, entries = np.random.default_rng(0), []
    for _ in range(n):
        z, x, y = (rng.uniform(0.1, 0.9, shape) for shape in (1, 2, (2, 2)))
        ate = (1 - z[0]) * (y[0, 1] - y[0, 0]) + z[0] * (y[1, 1] - y[1, 0])
        entries.append(
            {
                "graph_id": "confounding",
                "structure": "V1->X,V1->Y,X->Y",
                "params": {
                    "p(V1)": z.tolist(),
                    "p(X | V1)": x.tolist(),
                    "p(Y | V1, X)": y.tolist(),
                },
                "groundtruth": {"ATE(Y | X)": ate},
            }
        )
    return entries
