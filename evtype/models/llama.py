"""Save and load the GPT as a stock Hugging Face Llama directory, without importing transformers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from evtype.formats.vocabulary import BOS, PAD, SYMBOLS, tokenizer_files
from evtype.models.config import ModelConfig
from evtype.models.gpt import GPT
from evtype.runs.shipped import WEIGHTS
from evtype.training.layers import NORM_EPSILON

LLAMA_NAMES = {
    "embed": "model.embed_tokens",
    "head": "lm_head",
    "blocks": "model.layers",
    "q": "self_attn.q_proj",
    "k": "self_attn.k_proj",
    "v": "self_attn.v_proj",
    "out": "self_attn.o_proj",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}


def _llama_name(name: str) -> str:
    return ".".join(LLAMA_NAMES.get(part, part) for part in name.split("."))


def llama_config(config: ModelConfig, n_symbols: int = len(SYMBOLS)) -> dict[str, Any]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": n_symbols,
        "hidden_size": config.width,
        "intermediate_size": config.mlp_width,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.heads,
        "head_dim": config.d_head,
        "hidden_act": "silu",
        "max_position_embeddings": config.context,
        "rms_norm_eps": NORM_EPSILON,
        "rope_theta": config.rotary_base,
        "attention_bias": True,
        "mlp_bias": False,
        "tie_word_embeddings": False,
        "bos_token_id": BOS,
        "eos_token_id": PAD,
        "pad_token_id": PAD,
        "dtype": "float32",
    }


def llama_weights(model: GPT) -> dict[str, Tensor]:
    width = model.config.width
    weights = {_llama_name(name): tensor.cpu() for name, tensor in model.state_dict().items()}
    # Llama has these parameters; the GPT holds them fixed.
    weights["model.norm.weight"] = torch.ones(width)
    for layer in range(model.config.layers):
        weights[f"model.layers.{layer}.input_layernorm.weight"] = torch.ones(width)
        weights[f"model.layers.{layer}.post_attention_layernorm.weight"] = torch.ones(width)
        weights[f"model.layers.{layer}.self_attn.o_proj.bias"] = torch.zeros(width)
    return weights


def write_json_files(folder: Path, files: dict[str, dict[str, Any]]) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(json.dumps(content, indent=2).encode() + b"\n")


def save_llama(model: GPT, folder: Path, symbols: Sequence[str] = SYMBOLS) -> None:
    folder.mkdir(parents=True)
    write_json_files(
        folder,
        {"config.json": llama_config(model.config, len(symbols)), **tokenizer_files(symbols)},
    )
    (folder / WEIGHTS).write_bytes(save(llama_weights(model), {"format": "pt"}))


def is_saved_as(folder: Path, config: ModelConfig) -> bool:
    try:
        return json.loads((folder / "config.json").read_bytes()) == llama_config(config)
    except OSError, ValueError:
        return False


def load_llama(folder: Path, config: ModelConfig) -> GPT:
    weights = load_file(folder / WEIGHTS)
    with torch.random.fork_rng(devices=[]):
        model = GPT(config, len(weights["lm_head.weight"]))
    model.load_state_dict({name: weights[_llama_name(name)] for name in model.state_dict()})
    return model.requires_grad_(False)
