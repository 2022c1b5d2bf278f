"""For processes that are ours alone: the command line, and the workers of a sweep."""

import atexit
import gc


def spare_the_collector() -> None:
    """Importing torch makes a million objects that all live on. By default they are searched for
    garbage again and again, and once more at exit: a quarter of a short command's time."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
