"""Read a prompt's text back into words."""

import re

import numpy as np

from evtype.errors import EvtypeError
from evtype.lm.tokenizer import Format, decode, encode

MEANINGS = {
    "<obs>": "seen: {0}",
    "<do>": "set {0}, then seen: {1}",
    "<ask>": "if we set {0}, what is {1}?",
    "<see>": "if we see {0}, what is {1}?",
}


def explain(text: str, form: Format) -> list[tuple[str, str]]:
    """Each record and query of a prompt, with what it says."""
    number = rf"(?: (?:[+-][1-9]|0)){{{form.digits}}}"
    cell = rf" [a-p]{number}"
    shape = re.compile(rf"<(?:obs|do)>(?:{cell})+|<(?:ask|see)>{cell} [a-p]")
    lines = []
    for part in filter(None, re.split(r" (?=<)", decode(encode(text)[1:]))):
        if not shape.fullmatch(part):
            raise EvtypeError(
                f"{part!r} is neither a record (a tag, then a name and a {form.digits}-digit "
                "number for each variable) nor a query (a tag, a name, a number and a name)."
            )
        tag, *symbols = part.split()
        step = 1 + form.digits
        cells = [_cell(symbols[at : at + step], form) for at in range(0, len(symbols), step)]
        first = ", ".join(cells) if tag == "<obs>" else cells[0]
        lines.append((part, MEANINGS[tag].format(first, ", ".join(cells[1:]))))
    return lines


def _cell(symbols: list[str], form: Format) -> str:
    name, *digits = symbols
    if not digits:
        return name
    value = float(form.read(np.array(encode(" ".join(digits))[1:])))
    if np.isnan(value):
        raise EvtypeError(f"The number {' '.join(digits)!r} mixes signs; give its digits one sign.")
    return f"{name} = {value:g}"
