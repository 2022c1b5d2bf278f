"""Where each head looks in one prompt."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from evtype.errors import EvtypeError
from evtype.models.text import TextModel
from evtype.patching.cache import Needs
from evtype.patching.pair_bench import PairBench
from evtype.patching.sites import Site

MAX_WEIGHTS = 5 * 10**6


def attention_table(
    model: TextModel, text: str, layers: Sequence[int] = (), heads: Sequence[int] = ()
) -> pd.DataFrame:
    """A row for each head, attending position and earlier position. By default of every head."""
    shape = model.network.shape
    sites = [
        Site("pattern", layer, head=head)
        for layer in layers or range(shape.layers)
        for head in heads or range(shape.heads)
    ]
    for site in sites:
        site.check(shape)
    alone = PairBench.of(model, [{"clean": text, "corrupt": text}], "kl")
    reader, source = np.tril_indices(len(ids := alone.pairs[0].clean))
    if len(sites) * len(reader) > MAX_WEIGHTS:
        raise EvtypeError(
            f"{len(sites)} heads on {len(ids):,} tokens are too many to draw; choose fewer with "
            "--layer and --head, or shorten the text."
        )
    trace = next(alone.caches(Needs(["pattern"], whole=True), "clean")).trace()
    patterns = torch.stack([trace.at(site)[0, :, site.head] for site in sites])
    weights = patterns[:, torch.from_numpy(reader), torch.from_numpy(source)]
    tokens = np.array([repr(model.tokenizer.token(int(each))) for each in ids], dtype=object)
    cells = pd.DataFrame(
        {
            "reader": reader,
            "source": source,
            "reader_token": tokens[reader],
            "source_token": tokens[source],
        }
    )
    table = pd.DataFrame([(s.layer, s.head) for s in sites], columns=["layer", "head"]).merge(
        cells, "cross"
    )
    return table.assign(weight=weights.float().cpu().numpy().ravel())
