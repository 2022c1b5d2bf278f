"""Estimators of a treatment's effect in your own table. `Stack` is the default.

In the examples, `y`, `t` and `x` are an outcome, a treatment and covariates, and `model` is an
estimator that was fitted to them. Names are imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
