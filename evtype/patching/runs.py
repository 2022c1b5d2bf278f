"""Open a run or a public model for patching, on worlds or on a user's pairs."""

import difflib
from typing import Any

from evtype.errors import EvtypeError, explained
from evtype.experiment.gpt_run import GPTRunConfig
from evtype.experiment.readers import battery_for, is_public, public_reader
from evtype.experiment.run import open_gpt_run
from evtype.models.hub import load_public, network_of, untrained_like
from evtype.models.reader import ModelReader
from evtype.models.readout import Decoding, Readout
from evtype.models.text import HubTokenizer, SymbolTokenizer, TextModel
from evtype.patching import pair_bench
from evtype.patching.bench import COLUMNS, FIRST_COLUMNS, Bench
from evtype.patching.pair_bench import PairBench
from evtype.patching.pair_cache import Metric
from evtype.patching.pair_file import PairsLike, read_pairs
from evtype.patching.world_cache import TokenReader
from evtype.progress import Progress, silent
from evtype.results import CsvOutput
from evtype.runs.shipped import RunLike
from evtype.scoring import Battery
from evtype.settings import Settings
from evtype.training.machine import pick_device

N_REP = 4
RELEASES = CsvOutput.of(
    ",".join(FIRST_COLUMNS), ",".join([*COLUMNS, "worlds_set_aside", "step", "arm"])
)
PAIR_RELEASES = CsvOutput.of(
    ",".join(pair_bench.FIRST_COLUMNS), ",".join([*pair_bench.COLUMNS, "step", "arm"])
)


class Dissection(Settings):
    """What makes a folder of analyses that of one run on some worlds."""

    run: GPTRunConfig
    checksums: dict[str, str]
    decoding: str
    battery: Battery
    worlds: tuple[int, ...]


@explained()
def bench(
    run: RunLike,
    *,
    pairs: PairsLike | None = None,
    metric: Metric | None = None,
    min_gap: float | None = None,
    device: str = "auto",
    progress: Progress = silent,
    **worlds: Any,
) -> Any:
    """A model with the prompts to patch it on: a `PairBench` if `pairs` is given, else a `Bench`.

    Args:
        run: A run, or a Hugging Face causal language model by name or folder.
        pairs: A CSV or JSON Lines file, or a DataFrame, with `clean, corrupt, answer, foil`.
        metric: For pairs: `logit_diff` (the default), `log_prob`, `kl`, or a function of logits.
        min_gap: For pairs: those whose two prompts' metrics differ by no more are set aside.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: A function that is told a task's name, the work done and the work in all.
        **worlds: Without pairs: `among` (the verdict of those to patch, by default `reversed`),
            `worlds`, `decoding`, `wording` (for a public model), and the settings of `Battery`.

    Example:
        evtype.bench("obs_probe", n_worlds=50).release([Transplant(Site("resid_pre", 1, "obs"))])
    """
    if pairs is None:
        among = worlds.pop("among", "reversed")
        every = every_world(
            run, metric=metric, min_gap=min_gap, device=device, progress=progress, **worlds
        )
        return Bench.choose(every.reader, every.battery, among, progress)
    _require_known(worlds)
    refuse_given(worlds, "with --pairs")
    table = read_pairs(pairs)  # A fault in the file is found before the model is loaded.
    return PairBench.of(
        text_model(run, device),
        table,
        "logit_diff" if metric is None else metric,
        min_gap,
        progress,
    )


def searched_bench(run: RunLike, donor: str | None, options: dict[str, Any]) -> Bench | PairBench:
    if options.get("pairs") is not None:
        refuse_given({"donor": donor}, "with --pairs")
    else:
        require_passive(run, donor)
    return bench(run, **options)


def _require_known(options: dict[str, Any]) -> None:
    known = ["among", "worlds", "passive", "probes", "decoding", "wording", *Battery.model_fields]
    for name in (name for name in options if name not in known):
        others = ["hooks", "layers", "heads", "neurons", "ranks", "sizes", "pairs", "metric"]
        close = difflib.get_close_matches(name, [*others, *known], n=1)
        mend = f"did you mean {close[0]}?" if close else "the function's help lists them."
        raise EvtypeError(f"Unknown keyword {name!r}; {mend}")


def refuse_given(options: dict[str, Any], when: str) -> None:
    for name in (name for name, value in options.items() if value is not None):
        raise EvtypeError(f"--{name.replace('_', '-')} does nothing {when}; leave it out.")


def every_world(
    run: RunLike,
    *,
    metric: Metric | None = None,
    min_gap: float | None = None,
    device: str = "auto",
    progress: Progress = silent,
    decoding: Decoding | None = None,
    wording: str | None = None,
    **battery: Any,
) -> Bench:
    """The model on the contexts by which worlds are chosen, before any is scored."""
    refuse_given({"metric": metric, "min_gap": min_gap}, "without --pairs")
    _require_known(battery)
    chosen_on = battery_for(run, **{"n_rep": N_REP, **battery})
    reader: TokenReader
    if is_public(run):
        refuse_given({"decoding": decoding}, "for a public model")
        reader = public_reader(str(run), wording or "aligned", device)
    else:
        refuse_given({"wording": wording}, "for a run, which reads its own format")
        opened = open_gpt_run(run)
        readout = Readout(opened.config.prompt, decoding or "expectation")
        reader = ModelReader(opened.model(device), readout)
    return Bench(reader, chosen_on, range(chosen_on.n_worlds), progress)


def text_model(run: RunLike, device: str = "auto") -> TextModel:
    if is_public(run):
        model, tokenizer = load_public(str(run), pick_device(device))
        return TextModel(
            network_of(model),
            HubTokenizer(tokenizer),
            lambda seed: network_of(untrained_like(model, seed)),
        )
    opened = open_gpt_run(run)
    reader = ModelReader(opened.model(device), Readout(opened.config.prompt))
    tokenizer = SymbolTokenizer(opened.config.prompt.symbols)
    return TextModel(reader.network, tokenizer, lambda seed: reader.untrained(seed).network)


def require_passive(run: RunLike, donor: str | None = None) -> None:
    if donor not in (None, "zero") or is_public(run):
        return
    if not (config := open_gpt_run(run).config).evidence.n_passive:
        raise EvtypeError(
            f"A run of type {config.evidence.type!r} has no passive records, so the donor "
            "`zero` would change nothing. Patch an obs or obs_probe run, or choose another "
            "donor, such as other_world."
        )
