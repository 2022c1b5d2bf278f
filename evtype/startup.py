"""For processes that are ours alone: the command line, and the workers of a sweep."""

import atexit
import gc
import sys


def spare_the_collector() -> None:
    """Importing torch makes a million objects that all live on. By default they are searched for
    garbage again and again, and once more at exit: a quarter of a short command's time."""
    gc.set_threshold(200_000)
    atexit.register(_skip_the_last_collection)


def _skip_the_last_collection() -> None:
    # Triton, which torch's compiler imports, prints a warning for whatever is left uncollected.
    if "triton" not in sys.modules:
        gc.freeze()
