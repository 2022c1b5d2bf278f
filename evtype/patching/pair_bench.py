"""A model with a user's pairs of prompts: the setting of every patching experiment on them."""

import math
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pandas as pd

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import Condition
from evtype.models.hub import require_memory
from evtype.models.network import Network
from evtype.models.text import HubTokenizer, TextModel
from evtype.patching.alignment import Aligned
from evtype.patching.cache import RESAMPLED, Needs
from evtype.patching.edits import Edit, Knockout, Path, unwrapped
from evtype.patching.engine import needs_of
from evtype.patching.options import is_between
from evtype.patching.pair_cache import Metric, MetricName, PairCache
from evtype.patching.pair_file import PairsLike, read_pairs, require_columns
from evtype.patching.pairs import INDEX, Pair, PairLayout, naming, pair_tree, tokenize
from evtype.patching.task import (
    Method,
    Task,
    as_variants,
    describe,
    fixed_share,
    metered,
    patched_values,
    steps_of,
)
from evtype.patching.variants import Variant, donors_of, with_donor
from evtype.progress import Progress, silent
from evtype.settings import choices

OTHER = {"clean": "corrupt", "corrupt": "clean"}
GUARD = 0.05  # Of the median gap between the two prompts' metrics.
MAX_RESULTS = 2 * 10**7
FIRST_COLUMNS = ["pair", "hook", "layer", "rows", "release"]
COLUMNS = [
    *FIRST_COLUMNS, "variant", "head", "neuron", "sender", "token", "edit", "fixed", "recipient",
    "metric", "metric_clean", "metric_corrupt", "metric_patched", "pairs_set_aside",
]  # fmt: skip


@dataclass(frozen=True)
class PairBench(Task):
    """A model with your pairs of prompts. `evtype.bench(model, pairs=...)` makes one.

    Args:
        model: The network with its tokenizer.
        pairs: The pairs as tokens.
        metric: `logit_diff`, `log_prob`, `kl`, or a function of the next token's logits.
        min_gap: A pair is set aside if its two prompts' metrics differ by no more than this.
            By default 5% of the median difference.
        progress: A function that is told a task's name, the work done and the work in all.

    Example:
        pair_bench = evtype.bench("openai-community/gpt2", pairs=evtype.ioi_pairs(8))
    """

    model: TextModel
    pairs: Sequence[Pair]
    metric: Metric = "logit_diff"
    min_gap: float | None = None
    progress: Progress = silent

    unit, own, usual_donor = "pair", "clean", "corrupt"

    @staticmethod
    def of(
        model: TextModel,
        pairs: PairsLike,
        metric: Metric = "logit_diff",
        min_gap: float | None = None,
        progress: Progress = silent,
    ) -> PairBench:
        """Read and tokenise pairs for a model that is loaded already.

        Args:
            model: The network with its tokenizer, such as another bench's `model`.
            pairs: A CSV or JSON Lines file, or a DataFrame, with `clean, corrupt, answer, foil`.
            metric: `logit_diff`, `log_prob`, `kl`, or a function of the next token's logits.
            min_gap: A pair is set aside if its two prompts' metrics differ by no more than this.
                By default 5% of the median difference.
            progress: A function that is told a task's name, the work done and the work in all.

        Example:
            PairBench.of(pair_bench.model, evtype.ioi_pairs(8, seed=1), metric="kl")
        """
        table = read_pairs(pairs)
        if not callable(metric):
            require_one_of("metric", metric, choices(MetricName))
        if min_gap is not None and not is_between(min_gap, 0, sys.float_info.max):
            raise EvtypeError(f"--min-gap is {min_gap!r:.40}; give 0 or more, such as 0.5.")
        endings = ["answer"] if metric in ("log_prob", "kl") else ["answer", "foil"]
        if callable(metric) or metric == "kl":
            endings = [name for name in endings if name in table]
        require_columns(table, endings)
        found = tokenize(table, model.tokenizer, model.network.shape.context, endings)
        return PairBench(model, found, metric, min_gap, progress)

    @property
    def network(self) -> Network:
        return self.model.network

    @property
    def units(self) -> list[int]:
        return [pair.number for pair in self.pairs]

    @property
    def longest(self) -> Pair:
        """The pair whose prompts have the most tokens."""
        return max(self.pairs, key=lambda pair: len(pair.clean))

    @property
    def notes(self) -> list[str]:
        """What is scored as written, but is seldom what was meant."""
        seams = {
            p.number: p.texts["clean"][-1] + p.texts["answer"][:1] for p in self.pairs if p.answer
        }
        odd = [n for n, seam in seams.items() if re.fullmatch(r"[A-Za-z,.:;][A-Za-z]| .", seam)]
        if not odd or not isinstance(self.model.tokenizer, HubTokenizer):
            return []
        return [
            f"In {len(odd)} pair(s), such as pair {odd[0]}, the answer lacks a leading space, or "
            "the prompt ends in one. They were scored as written, but most models expect ' Paris' "
            "after 'is'."
        ]

    def only(self, units: Iterable[int]) -> PairBench:
        wanted = set(units)
        return replace(self, pairs=[pair for pair in self.pairs if pair.number in wanted])

    def untrained(self, seed: int) -> PairBench:
        return replace(self, model=replace(self.model, network=self.model.untrained(seed)))

    def caches(self, needs: Needs, recipient: Condition) -> Iterator[PairCache]:
        require_one_of("recipient", recipient, OTHER)
        for donor in set(needs.donors) - {RESAMPLED}:
            require_one_of("donor for pairs", donor, OTHER)
        if RESAMPLED in needs.donors and len(self.pairs) < 2:
            raise EvtypeError("Resampling copies from another pair; give at least two pairs.")
        self._require_memory(needs)
        following = dict(zip(self.units, [*self.pairs[1:], self.pairs[0]], strict=True))

        def cache(pairs: Sequence[Pair], needs: Needs) -> PairCache:
            tokens = {
                which: np.array(
                    [[*getattr(p, str(which or recipient)), *p.branches] for p in pairs], np.int64
                )
                for which in (None, *OTHER)
            }
            aligned = Aligned(tokens, {}, PairLayout(pairs), pair_tree(*pairs[0].form))  # type: ignore[arg-type]
            ids, others = np.array([pair.number for pair in pairs]), []
            if RESAMPLED in needs.donors:
                others = [cache([following[int(n)]], Needs(needs.hooks, whole=True)) for n in ids]
            return PairCache(
                self.network, aligned, needs, ids, pairs, self.metric, str(recipient), others
            )

        for _, alike in groupby(sorted(self.pairs, key=_likeness), _likeness):
            group = list(alike)
            for at in self.network.chunks(len(group), len(group[0].clean) + len(group[0].branches)):
                yield cache(group[at], needs)

    def _require_memory(self, needs: Needs) -> None:
        shape, pair = self.network.shape, self.longest
        length = len(pair.clean)
        stored = (len(needs.hooks) + 2) * shape.width + ("neurons" in needs.hooks) * shape.mlp_width
        stored += ("pattern" in needs.hooks) * shape.heads * length
        n_bytes = 2 * shape.layers * length * stored * self.network.head.weight.element_size()
        with naming(pair.number, pair.texts):
            what = f"storing these activations for its {length:,} tokens"
            require_memory(n_bytes, self.network.device, what, "shorter prompts or fewer hooks")

    def check_rows(self, row_sets: Collection[str]) -> None:
        # Every pair must have every row set, except that a short pair may lack a late index.
        for rows in row_sets:
            is_index = INDEX.fullmatch(rows.strip())
            for pair in [self.longest] if is_index else self.pairs:
                is_there = pair.select(rows).any()
                with naming(pair.number, pair.texts):
                    if not is_there:
                        raise EvtypeError(
                            f"--rows {rows!r:.80} selects none of its {len(pair.clean)} tokens, "
                            "which count from 0; choose other positions"
                        )

    def passes(self, gaps: "pd.Series[float]", donor: Condition) -> "pd.Series[bool]":
        # The floor is for pairs that differ only by rounding.
        least = max(GUARD * gaps.abs().median(), 1e-5) if self.min_gap is None else self.min_gap
        found = (gaps.abs() > least) & np.isfinite(gaps)
        if not found.any():
            raise EvtypeError(
                f"In every pair the clean and the corrupt prompt give the same metric, to within "
                f"{least:.2g}, so there is nothing to restore. Corrupt what decides the answer, or "
                "lower --min-gap."
            )
        return found

    def release(
        self,
        variants: Sequence[Variant],
        recipient: str | None = None,
        method: Method = "exact",
        steps: int | None = None,
    ) -> pd.DataFrame:
        """For each variant and pair: the patched metric, from corrupt (0) to clean (1).

        Args:
            variants: Each is one edit, or a list of edits to be made together.
            recipient: The prompt that is edited, `clean` or `corrupt`. By default it is the corrupt
                one if the edits copy from the other prompt, and the clean one for ablations.
            method: `exact`, or an estimate from gradients: `gradient` or `integrated`.
            steps: How many gradients the method `integrated` takes for each layer. By default 2.

        Example:
            pair_bench.release(grid(["z"], layers=[1], rows=["last"], heads=[0, 1]))
        """
        variants = list(variants) if isinstance(variants, Iterable) else [variants]
        recipient = recipient or _usual_recipient(variants)
        require_one_of("recipient", recipient, OTHER)
        donor, n_steps = OTHER[recipient], steps_of(method, steps)
        variants, _ = as_variants(variants, recipient, donor, donor)
        if len(variants) * len(self.pairs) > MAX_RESULTS:
            raise EvtypeError(
                f"{len(variants):,} sites in {len(self.pairs):,} pairs are more than the limit of "
                f"{MAX_RESULTS:,} results; choose fewer layers, sites or pairs."
            )
        edits = [with_donor(variant, donor) for variant in variants]
        needs, row_sets = needs_of(edits, self.network.shape), [*map(_row_sets, edits)]
        self.check_rows(dict.fromkeys(rows for each in row_sets for rows in each))
        column = {number: n for n, number in enumerate(self.units)}
        ends, patched = np.zeros((2, len(column))), np.zeros((len(edits), len(column)))
        exists, is_fixed = np.zeros(patched.shape, bool), np.ones(len(edits), bool)
        for cache, tick in metered(self, "Patching", len(edits), self.caches(needs, recipient)):
            at = [column[number] for number in cache.ids]
            has = {rows: bool(cache.rows(rows).any()) for rows in set().union(*row_sets)}
            here = [n for n, each in enumerate(row_sets) if any(has[rows] for rows in each)]
            for n, which in enumerate([None, donor]):
                ends[n, at] = cache.metric(cache.trace(which).final).cpu().numpy()
            if here:
                values = patched_values(cache, [edits[n] for n in here], n_steps, tick)
                patched[np.ix_(here, at)], exists[np.ix_(here, at)] = values[..., 0], True
                is_fixed[here] &= [fixed_share(cache, edits[n], donor) >= 0 for n in here]

        clean, corrupt = ends if recipient == "clean" else ends[::-1]
        passes = self.passes(pd.Series(clean - corrupt), donor).to_numpy()
        variant, pair = (exists & passes).nonzero()
        release = (patched[variant, pair] - corrupt[pair]) / (clean - corrupt)[pair]
        labels = pd.DataFrame([describe(each) for each in variants], dtype=object).infer_objects()
        table = labels.take(variant).reset_index(drop=True)
        table["pair"], table["variant"] = np.array(self.units)[pair], variant
        return table.assign(
            release=release,
            token=self._tokens(labels["rows"], variant, pair),
            fixed=is_fixed[variant] & _is_constant(release, variant),
            recipient=recipient,
            metric=getattr(
                self.metric, "__name__", self.metric if isinstance(self.metric, str) else "custom"
            ),
            metric_clean=clean[pair],
            metric_corrupt=corrupt[pair],
            metric_patched=patched[variant, pair],
            pairs_set_aside=int((~passes).sum()),
        )[COLUMNS]

    def _tokens(
        self, rows: Sequence[str], variant: np.ndarray, pair: np.ndarray
    ) -> list[str | None]:
        """The clean prompt's token at an index. Its quotes keep it text in a spreadsheet."""
        index = [int(each) if INDEX.fullmatch(each.strip()) else None for each in rows]
        ids = [
            None if index[v] is None else self.pairs[p].clean[index[v]]
            for v, p in zip(variant, pair, strict=True)
        ]
        names = {n: repr(self.model.tokenizer.token(int(n))) for n in set(ids) if n is not None}
        return [names.get(n) for n in ids]


def _usual_recipient(variants: Sequence[Variant]) -> str:
    donors = ([*donors_of(with_donor(variant, "clean")), "corrupt"][0] for variant in variants)
    recipients = {"clean" if donor == "corrupt" else "corrupt" for donor in donors}
    if len(recipients) > 1:
        raise EvtypeError(
            "Ablations edit the clean prompt, and transplants the corrupt one. To scan both at "
            "once, say which with recipient='clean' or recipient='corrupt'."
        )
    return min(recipients, default="corrupt")


def _is_constant(release: np.ndarray, variant: np.ndarray) -> np.ndarray:
    return pd.Series(release.round()).groupby(variant).transform("nunique").to_numpy() == 1


def _likeness(pair: Pair) -> tuple[tuple[int, int, int], int]:
    """A chunk runs from its earliest change, so pairs that begin to differ far apart are parted."""
    n_after = len(pair.clean) - int((pair.clean != pair.corrupt).argmax())
    return pair.form, round(math.log(n_after, 1.25))


def _row_sets(edits: Sequence[Edit]) -> list[str]:
    inner = [unwrapped(edit) for edit in edits]
    senders = [site.rows for edit in inner if isinstance(edit, Path) for site in edit.senders]
    sources = [edit.source for edit in inner if isinstance(edit, Knockout)]
    return [*(edit.site.rows for edit in inner), *(s for s in senders if s != "all"), *sources]
