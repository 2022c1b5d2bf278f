"""evtype: when records and experiments in a model's context disagree, which does it follow?"""

# Names are imported on first use, so that `evtype --help` is quick.
lazy from evtype import effects
lazy from evtype.commands.ask import ask
lazy from evtype.commands.circuit import circuit
lazy from evtype.commands.cladder import cladder
lazy from evtype.commands.demo import demo
lazy from evtype.commands.dissect import dissect
lazy from evtype.commands.effect import effect
lazy from evtype.commands.erase import erase
lazy from evtype.commands.patch import patch
lazy from evtype.commands.report import report
lazy from evtype.commands.score import score
lazy from evtype.commands.show import show
lazy from evtype.commands.subspace import subspace
lazy from evtype.commands.sweep import sweep
lazy from evtype.commands.train import train
lazy from evtype.commands.weigh import weigh
lazy from evtype.effects.partial_graph.prior import Prior
lazy from evtype.errors import EvtypeError
lazy from evtype.evidence import Evidence, EvidenceConfig, Queries
lazy from evtype.experiment.forecast import dry_run
lazy from evtype.experiment.readers import battery_for, public_reader
lazy from evtype.experiment.run import Run, open_run
lazy from evtype.formats.format import Format
lazy from evtype.patching.ioi import ioi_pairs
lazy from evtype.patching.lens import bridge, prompts
lazy from evtype.patching.runs import bench
lazy from evtype.reporting.plots import plot
lazy from evtype.runs.shipped import pretrained
lazy from evtype.scoring import (
    Battery,
    LeastSquares,
    agreement,
    audit,
    compare,
    estimates,
    noise_floor,
    score_readers,
    summarise,
    summarise_release,
)
lazy from evtype.worlds import Declared, Family, load_worlds

__all__ = [
    "Battery",
    "Declared",
    "Evidence",
    "EvidenceConfig",
    "EvtypeError",
    "Family",
    "Format",
    "LeastSquares",
    "Prior",
    "Queries",
    "Run",
    "agreement",
    "ask",
    "audit",
    "battery_for",
    "bench",
    "bridge",
    "circuit",
    "cladder",
    "compare",
    "demo",
    "dissect",
    "dry_run",
    "effect",
    "effects",
    "erase",
    "estimates",
    "ioi_pairs",
    "load_worlds",
    "noise_floor",
    "open_run",
    "patch",
    "plot",
    "pretrained",
    "prompts",
    "public_reader",
    "report",
    "score",
    "score_readers",
    "show",
    "subspace",
    "summarise",
    "summarise_release",
    "sweep",
    "train",
    "weigh",
]
