"""Readers, batteries and the one scorer. Nothing here needs torch."""

from evtype.scoring.battery import Battery
from evtype.scoring.case import Case
from evtype.scoring.inference import agreement, audit, compare, estimates
from evtype.scoring.readers import LEAST_SQUARES, Answers, LeastSquares, Reader, always_positive
from evtype.scoring.release import summarise_release
from evtype.scoring.scorer import FLAT, by_world_within, score_readers, verdicts
from evtype.scoring.summary import noise_floor, read_scores, summarise

__all__ = [
    "FLAT", "LEAST_SQUARES", "Answers", "Battery", "Case", "LeastSquares", "Reader", "agreement",
    "always_positive", "audit", "by_world_within", "compare", "estimates", "noise_floor",
    "read_scores", "score_readers", "summarise", "summarise_release", "verdicts",
]  # fmt: skip
