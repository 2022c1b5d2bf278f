"""One world as plain data: all that its picture needs."""

from typing import Literal

from evtype.settings import Settings


class Node(Settings):
    letter: str
    name: str
    role: Literal["cause", "outcome", "hidden", "other"]


class Edge(Settings):
    parent: int
    child: int
    mechanism: str
    weight: float


class Tour(Settings):
    world: int
    nodes: list[Node]
    edges: list[Edge]
    correlation: float
    effect: float
    # (x, y) points: passive samples, true means under do(X = x), and a model's mean answers.
    passive: list[tuple[float, float]]
    do_curve: list[tuple[float, float]]
    answers: list[tuple[float, float]]
    # One prompt, record by record, with what each says.
    prompt: list[tuple[str, str]]

    def letter(self, role: str) -> str:
        return next(node.letter for node in self.nodes if node.role == role)

    @property
    def is_trap(self) -> bool:
        return self.correlation * round(self.effect, 9) < 0
