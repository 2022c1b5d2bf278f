"""A stock transformers Llama, trained on our shared-context batches through a 4D mask."""

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from evtype.models.llama import llama_config


def stock_llama(model_config, **options):
    """Of the same shape as ours, with its own initialisation."""
    return AutoModelForCausalLM.from_config(LlamaConfig(**llama_config(model_config)), **options)


def train_step(model, optimizer, batch, dtype, clip=None):
    """Logits are computed at the answer rows only. A single query needs no mask."""
    device, tree = next(model.parameters()).device, batch.tree
    tokens, labels, answer_positions = (
        torch.tensor(array, device=device)
        for array in (batch.tokens, batch.labels, tree.answer_positions)
    )
    layout = {}
    if not tree.sees[-1].all():
        sees, position = (torch.tensor(array, device=device) for array in (tree.sees, tree.depth))
        mask = torch.where(sees, 0.0, -torch.inf)[None, None].to(dtype)
        layout = {"attention_mask": mask, "position_ids": position[None]}
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        logits = model(tokens, logits_to_keep=answer_positions, use_cache=False, **layout).logits
    (-(labels * logits.float().log_softmax(-1)).sum(-1).mean()).backward()
    if clip:
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
    optimizer.step()
    optimizer.zero_grad()
