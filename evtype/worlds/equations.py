"""Parse one equation of a declared model, such as `0.5 + 2*tanh(x) - y + 0.3*noise`."""

import ast
import math
from collections import defaultdict

from evtype.worlds.model import MECHANISMS

NOISE = "noise"
MAX_LENGTH = 2000
MAX_COEFFICIENT = 1e6
CONSTANT = ("linear", "")

# The coefficient of each (mechanism, variable).
Terms = dict[tuple[str, str], float]


def parse_equation(text: str) -> Terms:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is over {MAX_LENGTH} characters long; shorten it")
    try:
        terms = _terms(ast.parse(" ".join(text.replace("−", "-").split()), mode="eval").body)
    except SyntaxError, RecursionError, MemoryError, OverflowError, UnicodeError:
        raise ValueError("it cannot be read; write it like '2*tanh(x) - y + 0.3*noise'") from None
    if not all(math.isfinite(c) and abs(c) <= MAX_COEFFICIENT for c in terms.values()):
        raise ValueError(f"a coefficient is beyond ±{MAX_COEFFICIENT:g}; rescale the variable")
    return terms


def _terms(node: ast.expr) -> Terms:
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            return {CONSTANT: float(number)}
        case ast.Name(variable):
            return {("linear", variable): 1.0}
        case ast.Call(ast.Name(mechanism), [ast.Name(variable)], []):
            if mechanism in MECHANISMS and variable != NOISE:
                return {(mechanism, variable): 1.0}
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _scaled(_terms(operand), -1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operator, right):
            if (terms := _combine(_terms(left), operator, _terms(right))) is not None:
                return terms
    raise ValueError(
        f"{ast.unparse(node)!r} is not allowed; an equation is a sum of numbers and multiples of "
        f"{NOISE}, of a variable, or of one of {', '.join(list(MECHANISMS)[1:])} of a variable"
    )


def _combine(left: Terms, operator: ast.operator, right: Terms) -> Terms | None:
    match operator:
        case ast.Add() | ast.Sub():
            total = defaultdict(float, left)
            for term, coefficient in right.items():
                total[term] += coefficient if isinstance(operator, ast.Add) else -coefficient
            return dict(total)
        case ast.Mult() if left.keys() == {CONSTANT}:
            return _scaled(right, left[CONSTANT])
        case ast.Mult() if right.keys() == {CONSTANT}:
            return _scaled(left, right[CONSTANT])
        case ast.Div() if right.keys() == {CONSTANT} and right[CONSTANT]:
            return _scaled(left, 1 / right[CONSTANT])
    return None


def _scaled(terms: Terms, factor: float) -> Terms:
    return {term: coefficient * factor for term, coefficient in terms.items()}
