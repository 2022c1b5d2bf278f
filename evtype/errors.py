"""The one exception that means "the input needs mending", as opposed to a bug."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class EvtypeError(ValueError):
    """A problem with the input that the user can mend. Its message says what is wrong and how.

    Example:
        try:
            evtype.open_run("runs/missing")
        except evtype.EvtypeError as error:
            print(error)
    """


def quoted(value: object) -> str:
    """A user's value as a message shows it, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def require_one_of(what: str, value: object, valid: Collection[object]) -> None:
    if value not in valid:
        choices = ", ".join(map(str, valid))
        raise EvtypeError(f"Unknown {what} {quoted(value)}; choose one of: {choices}.")


@contextmanager
def explained() -> Iterator[None]:
    """Turn what the system refuses, a path or more memory, into a message. Also a decorator."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        raise EvtypeError(
            f"Cannot use {str(error.filename)[:200]}: {error.strerror}. Check the path and its "
            "permissions, or choose another."
        ) from None
    except (MemoryError, RuntimeError) as error:
        # torch reports a lack of memory as a RuntimeError.
        if isinstance(error, RuntimeError) and not re.search(
            "allocate memory|out of memory", str(error)
        ):
            raise
        raise EvtypeError(
            "There is not enough memory for this; what was saved before is intact. Use a smaller "
            "input, or train into a new folder with a lower training.micro_batch."
        ) from None
