"""The one exception that means "the input needs mending", as opposed to a bug."""

from collections.abc import Collection


class EvtypeError(ValueError):
    """A problem that the user can mend. Its message names the cause and the mend."""


def require_one_of(what: str, value: object, valid: Collection[object]) -> None:
    if value not in valid:
        choices = ", ".join(map(str, valid))
        raise EvtypeError(f"Unknown {what} {value!r}; choose one of: {choices}.")
