"""Generated data whose truth is known."""

from typing import Literal

import numpy as np
from scipy.special import expit

from evtype.effects.measurements import Study
from evtype.errors import require_one_of
from evtype.settings import choices

Assignment = Literal["randomised", "observed", "hidden"]


def smooth_study(
    seed: int, n: int, assignment: Assignment = "randomised", noise: str = "cauchy", p: int = 10
) -> Study:
    """A study whose effects vary smoothly with the covariates. Their population mean is 1.

    Args:
        seed: The seed of the rows.
        n: The number of rows.
        assignment: The treatment is "randomised", or depends on an "observed" covariate or on a
            "hidden" confounder.
        noise: The outcome's noise: "cauchy" or "gaussian".
        p: The number of covariates, at least 5.

    Example:
        study = smooth_study(seed=0, n=400, assignment="observed", noise="gaussian")
    """
    require_one_of("assignment", assignment, choices(Assignment))
    require_one_of("noise", noise, ["cauchy", "gaussian"])
    rng = np.random.default_rng(seed)
    x, hidden = rng.normal(size=(n, p)), rng.normal(size=n) * (assignment == "hidden")
    t = rng.random(n) < expit(2 * hidden + x[:, 0] * (assignment == "observed"))
    base = np.sin(x[:, 0]) + 0.5 * x[:, 1] + 0.25 * x[:, 2] * x[:, 3]
    effects = 1 + np.tanh(x[:, 0]) + 0.5 * x[:, 4]
    errors = 0.15 * rng.standard_cauchy(n) if noise == "cauchy" else rng.normal(size=n)
    return Study(base + t * effects + 1.2 * hidden + errors, t * 1.0, x, "synthetic", effects)
