"""evtype: when records and experiments in a model's context disagree, which does it follow?"""

import lazy_loader

# Names are listed in __init__.pyi and imported on first use, so that `evtype --help` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
