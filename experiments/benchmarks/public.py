"""A public model reading one context: a tree of shared prefixes, against a prompt per candidate.

The peer's prompts are batched, and it uses the same fast matrix products.
"""

from functools import partial

import torch

import evtype
from experiments import RESULTS
from experiments.benchmarks.timing import race, save
from experiments.public_models import MODELS


@torch.inference_mode()
def compare(name):
    reader, case = evtype.public_reader(name), next(evtype.Battery(n_worlds=1).batches())
    encode = partial(reader.encode, case.evidence[:1], case.queries[:1])
    found = {}
    seconds = {
        way: race({way: lambda way=way: found.update({way: getattr(reader, way)(encode())})}, n)[
            way
        ]
        for way, n in [("shared", 3), ("apart", 1)]
    }
    return {
        "model": name,
        **{f"{way}_seconds": time for way, time in seconds.items()},
        "is_faster_by": seconds["apart"] / seconds["shared"],
        "max_difference": float((found["shared"] - found["apart"]).abs().max()),
    }


if __name__ == "__main__":
    save([compare(name) for name in MODELS], RESULTS / "public_speed.csv")
