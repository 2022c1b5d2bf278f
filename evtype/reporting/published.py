"""Figures from Xining Xun, arXiv 2607.29484, for a model of 25.7M parameters."""

# Worlds that were hit, flat and reversed.
COUNTS = {"obs": (7, 14, 29), "obs_probe": (18, 13, 19), "probe": (41, 5, 4)}
RATIO_TRUE = {"obs": -0.288, "obs_probe": -0.092, "probe": 0.418}
DELTA = {"obs": -0.100, "obs_probe": 0.041, "probe": 0.262}
# Hits, and worlds, after erasing the mixed model's passive records.
ERASED = (7, 9)
# Wrong signs by n_rep; and ratio_true with four probes, by passive records and by their content.
FLOOR = {1: 0.26, 2: 0.17, 4: 0.12, 8: 0.09}
DOSE = {1: 0.472, 2: 0.204, 4: 0.037}
CONTENT = {"same": 0.059, "scramble": 0.203, "cross": 0.192, "zero": 0.378}


def shares(arm: str) -> dict[str, float]:
    total = sum(COUNTS[arm])
    return {
        name: n / total for name, n in zip(("hit", "flat", "reversed"), COUNTS[arm], strict=True)
    }
