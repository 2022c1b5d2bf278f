"""Which contexts to draw from a user's table, and how they differ from a run's training."""

from itertools import product

import numpy as np
from pydantic import Field

from evtype.evidence.contexts import DEFAULT_COUNTS
from evtype.evidence.from_table import TableRecords
from evtype.experiment.lab_run import LabRunConfig
from evtype.results import CsvOutput
from evtype.settings import Seed, Settings

CURVES = CsvOutput.of("evidence,treatment,outcome,draw_error")


class AskSettings(Settings):
    n_contexts: int = Field(ge=2, le=100_000)
    seed: Seed


def context_counts(config: LabRunConfig, records: TableRecords) -> dict[str, tuple[int, int]]:
    """The numbers of passive records and of probes in each kind of context."""
    usual = DEFAULT_COUNTS["obs_probe"]
    passive, probes = config.evidence.n_passive or usual[0], config.evidence.n_probes or usual[1]
    if not records.has_passive:
        return {"experiments": (0, probes)}
    return {"passive": (passive, 0), "experiments": (0, probes), "both": (passive, probes)}


def unlike_training(config: LabRunConfig, records: TableRecords, n_variables: int) -> list[str]:
    usual, mix = (config.evidence.n_passive, config.evidence.n_probes), config.mix
    trained = {usual, *product(mix.passive or usual[:1], mix.probes or usual[1:])}
    new = [
        name for name, counts in context_counts(config, records).items() if counts not in trained
    ]
    centre, spread = records.scale()
    x, y, *_ = scaled = ((records.values - centre) / spread).T
    set_x, its_y = x[records.is_experiment], y[records.is_experiment]
    explained = np.corrcoef(set_x, its_y)[0, 1] ** 2 if np.ptp(its_y) else 0
    pile = np.unique(y, return_counts=True)[1].max() / len(y)
    clipped, n_added = config.prompt.clipped(scaled).mean(), n_variables - len(scaled)
    skew = np.mean((y - y.mean()) ** 3) / y.std() ** 3
    checks = [
        (new, f"it was not trained on these kinds of context: {', '.join(new)}"),
        (
            n_added,
            f"noise fills {n_added} of its {n_variables} variables, as the table has too few",
        ),
        (records.is_binary, "the treatment is binary, but was mostly continuous in training"),
        (pile > 0.1 and len(y) > 20, f"{pile:.0%} of outcomes share one value"),
        (abs(skew) > 1, f"the outcome is skewed ({skew:+.1f})"),
        (clipped > 0.002, f"{clipped:.1%} of values are outside its range, and were clipped"),
        (
            explained < 0.1,
            f"the treatment explains {explained:.0%} of the outcome's variance in the experiments, "
            "so a few rows show little and the model will understate the effect",
        ),
    ]
    return [text for applies, text in checks if applies]
