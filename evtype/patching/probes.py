"""Can the true sign be read off the residual stream, even where the model answers otherwise?"""

import numpy as np
import pandas as pd
import torch
from einops import reduce
from jaxtyping import Float

from evtype.errors import EvtypeError
from evtype.lm.reader import ModelReader
from evtype.patching.scene import Scene, scenes
from evtype.patching.sites import Site
from evtype.scoring import Battery, Case
from evtype.worlds import Family

# On traps alone, a probe could score by negating the passive correlation.
KINDS = ("trap", "agreeing")
FIT_WORLDS = 1000
RIDGE = 1e-3


def probe_sign(reader: ModelReader, battery: Battery) -> pd.DataFrame:
    """The accuracy of a linear probe per layer, for each test world, over its single contexts.

    A probe is a ridge regression on `resid_post` at the query's last token, fitted on validation
    worlds of both kinds. It sees how the stream changes with the queried value, and its mean.
    """
    if not isinstance(battery.worlds, Family):
        raise EvtypeError("A sign probe needs a family of worlds, not one declared model.")
    balanced = battery.worlds.replace(signs="balanced")
    battery = battery.replace(redraw=False)
    fitting = battery.replace(
        worlds=balanced.replace(kind=dict.fromkeys(KINDS, 1.0)),
        domain="validation",
        seed=battery.seed ^ 1,
        n_worlds=FIT_WORLDS,
        n_rep=2,
    )
    fitted = [(_features(reader, case), _signs(case)) for case in fitting.cases()]
    x, y = np.concatenate([f for f, _ in fitted], 1), np.concatenate([s for _, s in fitted])
    centre, scale = x.mean(1, keepdims=True), x.std(1, keepdims=True) + 1e-9
    x = (x - centre) / scale
    weights = np.linalg.solve(x.mT @ x + RIDGE * len(y) * np.eye(x.shape[2]), x.mT @ y[:, None])

    parts = []
    for kind in KINDS:
        for case in battery.replace(worlds=balanced.replace(kind=kind)).cases():
            guess = ((_features(reader, case) - centre) / scale @ weights)[..., 0]
            right = (guess * _signs(case) > 0).astype(float)
            accuracy = reduce(
                right, "layer (world rep) -> layer world", "mean", world=len(case.ids)
            )
            parts += [
                pd.DataFrame({"kind": kind, "layer": layer, "world": case.ids, "accuracy": row})
                for layer, row in enumerate(accuracy)
            ]
    return pd.concat(parts, ignore_index=True)


def _signs(case: Case) -> Float[np.ndarray, " context"]:
    return np.sign(case.slope_true).repeat(len(case.evidence) // len(case.ids))


def _features(reader: ModelReader, case: Case) -> Float[np.ndarray, "layer context feature"]:
    found = scenes(reader, case.evidence, case.queries, ["resid_post"])
    stream = torch.cat([_at_last_token(scene) for scene in found], 1).double().cpu().numpy()
    return np.concatenate([np.einsum("lcqd,q->lcd", stream, case.grid), stream.mean(2)], -1)


def _at_last_token(scene: Scene) -> Float[torch.Tensor, "layer context query d_model"]:
    rows_per_query = len(scene.answer_rows) // scene.queries.value.shape[1]
    layers = []
    for layer in range(scene.reader.model.config.layers):
        stream = scene.trace().at(Site("resid_post", layer))
        answering = (
            stream if scene.is_trimmed("resid_post", layer) else stream[:, scene.answer_rows]
        )
        layers.append(answering[:, ::rows_per_query])
    return torch.stack(layers)
