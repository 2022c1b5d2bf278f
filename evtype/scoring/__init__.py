"""Readers, batteries and the one scorer. Nothing here needs torch."""

from evtype.scoring.battery import Battery, Case
from evtype.scoring.readers import LEAST_SQUARES, Answers, LeastSquares, Reader
from evtype.scoring.release import summarise_release
from evtype.scoring.scorer import FLAT, by_world_within, score_readers, verdicts
from evtype.scoring.summary import noise_floor, read_scores, summarise

__all__ = [
    "FLAT", "LEAST_SQUARES", "Answers", "Battery", "Case", "LeastSquares", "Reader",
    "by_world_within", "noise_floor", "read_scores", "score_readers", "summarise",
    "summarise_release", "verdicts",
]  # fmt: skip
