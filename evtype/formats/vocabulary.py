"""The 41 symbols, and a Hugging Face tokenizer for them."""

from collections.abc import Sequence
from typing import Any

from evtype.worlds import NAMES

NUMERALS = tuple(f"{digit:+d}" if digit else "0" for digit in range(-9, 10))
SYMBOLS = (*NUMERALS, *NAMES, "<pad>", "<bos>", "<obs>", "<do>", "<ask>", "<see>")
ZERO, FIRST_NAME, PAD, BOS = map(SYMBOLS.index, ["0", "a", "<pad>", "<bos>"])


def tokenizer_files(symbols: Sequence[str] = SYMBOLS) -> dict[str, dict[str, Any]]:
    """A tokenizer that splits on white space, puts `<bos>` first, and refuses unknown symbols."""
    bos = {"SpecialToken": {"id": "<bos>", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    ids = {symbol: index for index, symbol in enumerate(symbols)}
    return {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "post_processor": {
                "type": "TemplateProcessing",
                "single": [bos, first],
                "pair": [bos, first, second],
                "special_tokens": {"<bos>": {"id": "<bos>", "ids": [BOS], "tokens": ["<bos>"]}},
            },
            "model": {"type": "WordLevel", "vocab": ids, "unk_token": "<unk>"},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<bos>",
            "eos_token": "<pad>",
            "pad_token": "<pad>",
            "clean_up_tokenization_spaces": False,
            "model_input_names": ["input_ids", "attention_mask"],
        },
    }
