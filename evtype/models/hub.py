"""Load a Hugging Face causal language model, without running its code or unpickling anything."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
from safetensors import SafetensorError
from torch import nn

from evtype.errors import EvtypeError
from evtype.training.layers import use_fast_products
from evtype.training.machine import pick_dtype


def load_public(name: str, device: torch.device) -> tuple[Any, Any]:
    """The model and its tokenizer."""
    # Otherwise transformers asks the hub to convert a model that has only pickled weights.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    from transformers import AutoModelForCausalLM, AutoTokenizer, logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    load = partial(
        AutoModelForCausalLM.from_pretrained,
        name,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    try:
        model, loading = load(dtype="auto")
        if (dtype := working_dtype(model.dtype, model.num_parameters(), device)) != model.dtype:
            # Loaded again and not converted, as the files may hold more digits than "auto" kept.
            del model
            model, loading = load(dtype=dtype)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError, RuntimeError, KeyError, SafetensorError) as error:
        raise EvtypeError(_explain(name, error)) from None
    saved_as = model.config.architectures or [type(model).__name__]
    if loading["missing_keys"] or type(model).__name__ not in saved_as:
        raise EvtypeError(
            f"{name} is not a whole causal language model (it was saved as {saved_as[0]}, and "
            f"{len(loading['missing_keys'])} weights are missing); give one such as gpt2."
        )
    if model.dtype == torch.float32:
        _use_fast_products(model)
    return model.to(device).eval(), tokenizer


def working_dtype(saved: torch.dtype, n_parameters: int, device: torch.device) -> torch.dtype:
    """The type that the model was saved in, unless float32 serves better on this device."""
    if device.type == "cpu":
        # Most processors are faster in float32, and it leaves no rounding noise in the answers.
        widens = 4 * n_parameters < psutil.virtual_memory().total / 2
    else:
        widens = saved == torch.bfloat16 and pick_dtype("auto", device) != torch.bfloat16
    return torch.float32 if widens else saved


def _explain(name: str, error: Exception) -> str:
    said = str(error).strip()
    if "custom code" in said:
        return f"{name} needs code of its own, which evtype never runs; give another model."
    if "model.safetensors" in said:
        return (
            f"{name} has no weights in model.safetensors, and evtype opens no pickled ones; "
            "convert it with transformers' save_pretrained, or give another model."
        )
    said = said.partition("\n")[0].rstrip(".")
    if Path(name).exists():
        return f"{name} cannot be loaded as a causal language model ({said}); give another."
    return (
        f"There is no run {name}, and no language model of that name could be downloaded "
        f"({said}). Check the name and the connection, or give the folder of a run or a model."
    )


def _use_fast_products(model: nn.Module) -> None:
    from transformers.pytorch_utils import Conv1D

    for module in model.modules():
        if isinstance(module, Conv1D):  # GPT-2's linear layer, with its weight transposed.
            module.weight = nn.Parameter(module.weight.T.contiguous())
    use_fast_products(model, Conv1D)
