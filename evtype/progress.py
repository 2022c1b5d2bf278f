"""How long jobs tell a caller where they are."""

from collections.abc import Callable

# Called with a task's name, the work done, and the work there is in all.
Progress = Callable[[str, int, int], None]


def silent(task: str, done: int, total: int) -> None:
    pass
