"""Load a Hugging Face causal language model, without running its code or unpickling anything."""

import os
from pathlib import Path
from typing import Any

import psutil
import torch
from safetensors import SafetensorError
from torch import nn
lazy from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, logging
lazy from transformers.pytorch_utils import Conv1D

from evtype.errors import EvtypeError
from evtype.models.network import Network
from evtype.training.layers import pack, use_fast_products
from evtype.training.machine import pick_dtype, seeded
lazy from evtype.models.anatomy import public_network


def load_public(name: str, device: torch.device, is_stock: bool = False) -> tuple[Any, Any]:
    """The model and its tokenizer. Unless `is_stock`, it is frozen and its products made faster."""
    # Otherwise transformers asks the hub to convert a model that has only pickled weights.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        saved = config.dtype or torch.float32
        with torch.device("meta"):  # Its size is known before any weights are downloaded.
            outline = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        dtype = working_dtype(saved, outline.num_parameters(), device)
        require_memory(outline.num_parameters() * dtype.itemsize, device, name, "a smaller model")
        model, loading = AutoModelForCausalLM.from_pretrained(
            name,
            dtype=dtype,
            attn_implementation="eager" if is_stock or _caps_attention(config) else None,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except EvtypeError:
        raise
    except (OSError, ValueError, RuntimeError, KeyError, SafetensorError) as error:
        raise EvtypeError(_explain(name, error)) from None
    saved_as = model.config.architectures or [type(model).__name__]
    if loading["missing_keys"] or type(model).__name__ not in saved_as:
        raise EvtypeError(
            f"{name} is not a whole causal language model (it was saved as {saved_as[0]}, and "
            f"{len(loading['missing_keys'])} weights are missing); give one such as gpt2."
        )
    return model.to(device) if is_stock else _with_fast_products(model.to(device)), tokenizer


def _caps_attention(config: Any) -> bool:
    """transformers' default attention leaves out the cap that Gemma 2 puts on its scores."""
    return getattr(config, "attn_logit_softcapping", None) is not None


def network_of(model: Any) -> Network:
    return public_network(model)


def untrained_like(model: Any, seed: int) -> Any:
    """The same architecture with its usual random starting weights."""
    with seeded(seed):
        return _with_fast_products(type(model)(model.config).to(model.device, model.dtype))


def require_memory(n_bytes: float, device: torch.device, what: str, instead: str) -> None:
    on_gpu = device.type == "cuda"
    total = torch.cuda.mem_get_info(device)[1] if on_gpu else psutil.virtual_memory().total
    if n_bytes > 0.9 * total:
        raise EvtypeError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, and this "
            f"{'GPU' if on_gpu else 'machine'} has {total / 1e9:,.1f} GB; use {instead}."
        )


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


def _with_fast_products(model: Any) -> Any:
    for name, module in list(model.named_modules()):
        if isinstance(module, Conv1D):  # GPT-2's linear layer, with its weight transposed.
            layer = nn.Linear(module.nx, module.nf, device="meta")
            layer.weight, layer.bias = nn.Parameter(module.weight.T), module.bias
            model.set_submodule(name, layer)
    use_fast_products(model)
    model.requires_grad_(False)
    if 8 * model.num_parameters() < psutil.virtual_memory().total / 2:
        for module in model.get_decoder().modules():
            if isinstance(module, nn.Linear):
                pack(module.weight)
    return model.eval()
