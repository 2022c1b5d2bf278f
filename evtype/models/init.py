"""Starting weights. A small GPT needs these head starts to leave its long first plateau."""

import numpy as np
import torch
from torch import nn

from evtype.formats.format import Format
from evtype.formats.vocabulary import NUMERALS, ZERO
from evtype.models.config import ModelConfig
from evtype.models.gpt import GPT, Block, frequencies
from evtype.training.machine import seeded

# The key bias on each rotary pair of a 16-wide head, fastest first.
LOOK_BACK_AMPLITUDES = (6, 5, 4, 4, 4, 0, 0, 0)


@torch.no_grad()
def new_model(config: ModelConfig, form: Format, seed: int) -> GPT:
    with seeded(seed):
        model = GPT(config, len(form.symbols))
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.zero_()
            elif config.init == "usual":
                parameter.normal_(std=0.02)
            elif name.endswith(("out.weight", "down.weight", "head.weight")):
                parameter.zero_()
        if config.number_line:
            _lay_number_line(model.embed, form, scale=1.0 if config.init == "tuned" else 0.02)
        if config.look_back:
            _look_back(model.block(0), config)
    return model


def _lay_number_line(embed: nn.Embedding, form: Format, scale: float) -> None:
    """Start each numeral as a smooth function of its value as a leading digit."""
    x = (torch.arange(len(NUMERALS)) - ZERO) * form.resolution * float(form.place_values[0])
    features = torch.stack([x / 1.5, (2 * x).tanh(), x.abs() / 1.5 - 1, torch.ones_like(x)], 1)
    line = features @ torch.randn(4, embed.embedding_dim) * 0.5
    embed.weight[: len(NUMERALS)] = scale * (line + 0.1 * torch.randn_like(line))


def _look_back(block: Block, config: ModelConfig) -> None:
    """Make each head attend a fixed distance back, which binds a number to its name."""
    n_pairs, known = config.d_head // 2, len(LOOK_BACK_AMPLITUDES)
    stretched = np.interp(np.arange(n_pairs) * known / n_pairs, range(known), LOOK_BACK_AMPLITUDES)
    # Scaled so that the attention is about as sharp at any head width.
    amplitude = torch.tensor(stretched).float() * (known / n_pairs) ** 0.25
    distance = torch.tensor(np.resize(config.look_back, config.heads))
    angle = -distance[:, None] * frequencies(config)
    block.k.bias.copy_(torch.cat([amplitude, 0 * amplitude]).repeat(config.heads))
    block.q.bias.copy_(torch.cat([amplitude * angle.cos(), amplitude * angle.sin()], 1).flatten())
    for weight in (block.q.weight, block.k.weight):
        weight.mul_(0.1)
    for weight in (block.v.weight, block.out.weight):
        nn.init.orthogonal_(weight)
