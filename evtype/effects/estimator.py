"""What all estimators share: EconML's conventions, scikit-learn's parameters, and files."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from evtype.effects.checks import giveaways, unmatched
from evtype.effects.default.crossfit import doubly_robust
from evtype.effects.default.scores import Average, Means, Scores, Target
from evtype.effects.design import Design, Units
from evtype.effects.sample import Dose, Sample, as_covariates, as_sample
from evtype.effects.tables.names import Label, find_label, listing, shown
from evtype.errors import EvtypeError, require_one_of
from evtype.files import Output, check_output
from evtype.progress import Progress, silent
from evtype.runs.checkpoint import load_checkpoint, save_checkpoint
from evtype.settings import Seed, Settings, choices

FILE_MARK = "evtype estimator"
Weights = dict[str, Tensor]


class TableWarning(UserWarning):
    """A fit was made, but its table gives reason to distrust it."""


class Fitted(Settings):
    """All that fitting finds, but for tensors."""

    design: Design
    units: Units
    covariates: tuple[str, ...] = ()
    kind: str = ""  # The belief or the loss that was used.
    arms: tuple[Label, ...] | None = None
    dose: Dose | None = None
    gap_codes: dict[str, list[float]] = Field(default_factory=dict)  # By column.
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # What `ate()` gives, and how it was found. Other pairs of levels are contrasts of the means.
    average: Average | None = None
    average_kind: str = "cross-fitted, doubly robust"
    means: Means | None = None
    sources: dict[str, Average] = Field(default_factory=dict)  # Of experiments beside records.
    rows_hash: int = 0  # Of the fitted X, if the average is the plain mean of its rows' effects.
    more: dict[str, Any] = Field(default_factory=dict)  # What only one estimator needs.

    def table(self, X: Any) -> pd.DataFrame:
        """New rows, typed as the fitted ones were."""
        design = self.design.only(self.covariates)
        table = as_covariates(X, self.covariates, [c.name for c in design.columns if c.levels])
        for name, codes in self.gap_codes.items():
            table[name] = table[name].mask(table[name].isin([*codes, *map(shown, codes)]))
        design.require_seen(table := design.respelled(table))
        return table

    def memberships(self, level: Any) -> Float[np.ndarray, "... level"]:
        if self.dose is None:
            return np.eye(len(self.arms or ()))[level]
        if not np.all((level >= self.dose.span[0]) & (level <= self.dose.span[1])):
            low, high = self.dose.span
            raise EvtypeError(
                f"The fitted doses run from {low:g} to {high:g}; give one in between."
            )
        return self.dose(level)


class Saved:
    """With the two methods that scikit-learn's `clone` needs. Its base class is slow to import."""

    __dataclass_fields__: ClassVar[dict[str, Any]]  # Subclasses are dataclasses.
    fitted_: Fitted
    tensors_: Weights
    # Of the fitted rows. These are not saved.
    scores_: Scores | None
    outcomes_: Float[np.ndarray, "level row"]
    sample_: Sample

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, by name.

        Args:
            deep: Accepted for scikit-learn. There are no nested estimators, so it changes nothing.

        Example:
            print(model.get_params()["random_state"])
        """
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **changes: Any) -> Self:
        """Change constructor arguments in place, for the next fit, and return the estimator.

        Args:
            changes: The new values, by name.

        Example:
            model.set_params(random_state=1)
        """
        for name, value in changes.items():
            require_one_of("parameter", name, self.get_params())
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        given = self.get_params()
        changed = (f.name for f in fields(self) if repr(given[f.name]) != repr(f.default))
        return f"{type(self).__name__}({', '.join(f'{n}={given[n]!r}' for n in changed)})"

    @property
    def _fitted(self) -> Fitted:
        if not hasattr(self, "fitted_"):
            raise EvtypeError(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return self.fitted_

    def _become(self, fitted: Self) -> Self:
        vars(self).update({name: x for name, x in vars(fitted).items() if name.endswith("_")})
        return self

    def _table(self, X: Any) -> pd.DataFrame:
        return self._fitted.table(X)

    def _inputs(self, X: Any) -> Float[Tensor, "row input"]:
        return self._fitted.design(self._table(X))

    def save(self, path: str | Path) -> None:
        """Write the fitted estimator as one safetensors file, with no pickle in it.

        Args:
            path: A new file, or an estimator that was saved before, which is replaced.

        Example:
            model.save("model.safetensors")
        """
        notes = {
            "is": FILE_MARK,
            "class": type(self).__name__,
            "parameters": {k: _plain(v) for k, v in self.get_params().items()},
            "fitted": self._fitted.model_dump(mode="json"),
        }
        save_checkpoint(check_output(path, Output((), FILE_MARK)), self.tensors_, notes)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read an estimator that `save` wrote. Call this on the class that saved it.

        Args:
            path: The saved file.

        Example:
            model = Stack.load("model.safetensors")
        """
        fault = f"{path} is not a whole file saved by an estimator; check the path, or fit again."
        tensors, notes = load_checkpoint(Path(path), fault)
        if notes.get("is") != FILE_MARK or "class" not in notes:
            raise EvtypeError(fault)
        if notes["class"] != cls.__name__:
            raise EvtypeError(f"{path} holds a {notes['class']}; load it with that class.")
        try:
            given = notes["parameters"]
            estimator = cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in given.items()})
            estimator.fitted_, estimator.tensors_ = Fitted.parse(notes["fitted"], path), tensors
            # Parts that do not fit together are found now, and not in the middle of some work.
            estimator._try_out(pd.DataFrame(np.nan, [0], list(estimator.fitted_.covariates)))
        except EvtypeError:
            raise
        except Exception as error:  # Torch, LightGBM and NumPy each have exceptions of their own.
            raise EvtypeError(
                f"{path} is not an estimator as this version of evtype saves one; load it with "
                "the version that saved it, or fit again."
            ) from error
        return estimator

    def _try_out(self, row: pd.DataFrame) -> None:
        raise NotImplementedError


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else np.asarray(value).tolist()


@dataclass(kw_only=True, eq=False, repr=False)
class EffectEstimator(Saved):
    """An estimator of a treatment's effect, with the method names of EconML."""

    control: Any = None
    treated: Any = None
    target: str = "all"
    random_state: int = 0
    takes_doses: ClassVar[bool] = False
    is_general: ClassVar[bool] = False  # It takes several arms, W, and experiments beside records.

    def _prepared(self, sample: Sample) -> Sample:
        return sample

    def _learn(self, samples: Sequence[Sample]) -> list[tuple[Fitted, Weights]]:
        raise NotImplementedError

    def _effect(self, x: Float[Tensor, "row input"]) -> Float[np.ndarray, " row"]:
        raise NotImplementedError

    def _try_out(self, row: pd.DataFrame) -> None:
        self.effect(row, T1=self._fitted.arms[1] if self._fitted.arms else None)

    def fit(
        self,
        Y: Any,
        T: Any,
        *,
        X: Any = None,
        W: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        experimental: Any = None,
        inference: str | None = "auto",
        progress: Progress = silent,
    ) -> Self:
        """Learn the effect of a treatment on an outcome, and return the estimator.

        Each input is an array, a Series or a DataFrame with a row for each unit. Rows without an
        outcome or a treatment are left out.

        Args:
            Y: The outcome: numbers, or two labels such as no and yes.
            T: The treatment: the label of each row's arm, or a dose if the estimator takes one.
            X: Covariates that are adjusted for, and with which the effect may vary.
            W: Covariates that are only adjusted for. Only `Stack` takes them.
            sample_weight: How many units of the population each row stands for.
            groups: Cluster labels. Rows with the same label may depend on each other.
            experimental: True in the rows of a randomised trial. Only `Stack` takes it.
            inference: None skips the average and its interval, which `Stack` always finds.
            progress: A function that is told a task's name, the work done and the work in all.

        Example:
            model.fit(y, t, X=x, groups=school)
        """
        if not self.is_general and (W is not None or experimental is not None):
            raise EvtypeError("Only the default method, Stack, takes W or experimental; use it.")
        more = {"sample_weight": sample_weight, "groups": groups, "experimental": experimental}
        sample = self._sample(Y, T, X, inference, W=W, **more)
        self._become(self._fit([sample], inference, progress)[0])
        for warning in self._fitted.warnings:
            warnings.warn(warning, TableWarning, stacklevel=2)
        return self

    def fit_each(
        self, tables: Sequence[tuple[Any, Any, Any]], inference: str | None = "auto"
    ) -> list[Self]:
        """A fitted copy for each of several tables. Networks train together, which is faster.

        Args:
            tables: A (Y, T, X) for each table.
            inference: As for `fit`.

        Example:
            first, second = model.fit_each([(y, t, x), (other_y, t, x)])
        """
        return self._fit([self._sample(*table, inference) for table in tables], inference, silent)

    def _sample(self, Y: Any, T: Any, X: Any, inference: str | None, **more: Any) -> Sample:
        require_one_of("inference", inference, ["auto", None])
        require_one_of("target", self.target, choices(Target))
        if not isinstance(self.random_state, int | np.integer):
            raise EvtypeError(f"The seed is {self.random_state!r:.40}; give a whole number.")
        _Seeded(random_state=self.random_state)
        roles = self.control, self.treated, self.takes_doses, self.is_general
        sample = replace(as_sample(Y, T, X, *roles, **more), target=self.target)
        is_fused = sample.is_experiment is not None
        if len(sample.arms or ()) != 2 and (is_fused or self.target != "all"):
            asked = "--experimental" if is_fused else f"--target {self.target}"
            raise EvtypeError(f"{asked} needs two arms; name them with --control and --treated.")
        if is_fused and (self.target != "all" or sample.modifiers is not None):
            raise EvtypeError(
                "With --experimental, the average is over the trial's rows, and the effect may "
                "vary with every covariate; leave out --target, and in Python give no W."
            )
        sample = self._prepared(sample)
        found = giveaways(sample.x, sample.t, sample.y, sample.names)
        found += unmatched(sample.x, sample.is_experiment) if is_fused else []
        return replace(sample, warnings=tuple(found))

    def _fit(
        self, samples: Sequence[Sample], inference: str | None, progress: Progress
    ) -> list[Self]:
        copies = []
        for sample, (fitted, tensors) in zip(samples, self._learn(samples), strict=True):
            scores = sample.scores
            if not scores and inference and sample.arms and sample.is_adjustable:
                scores = doubly_robust(sample, self.random_state, progress)
            copies.append(self._keeping(sample, fitted, tensors, scores))
        progress("fitting", 3, 3)
        return copies

    def _keeping(self, sample: Sample, fitted: Fitted, tensors: Weights, scores: Any) -> Self:
        """A fitted copy. An average that the estimator found for itself is kept."""
        if scores and not fitted.average:
            means = scores.means()
            fitted = fitted.replace(means=means, average=means.contrast(sample.contrasts[0]))
        is_plain = self.target == "all" and not fitted.sources and np.ptp(sample.weight) == 0
        copy = replace(self)
        copy.tensors_, copy.scores_, copy.sample_ = tensors, scores, sample
        copy.fitted_ = fitted.replace(
            covariates=sample.covariates,
            arms=sample.arms,
            dose=sample.dose if self.is_general else None,
            notes=sample.notes + fitted.notes,
            warnings=sample.warnings + fitted.warnings,
            rows_hash=self.is_general and is_plain and _hash(sample.x[list(sample.covariates)]),
        )
        return copy

    def effect(self, X: Any = None, *, T0: Any = None, T1: Any = None) -> Float[np.ndarray, " row"]:
        """For each row, the change in the outcome when the treatment goes from T0 to T1.

        Args:
            X: The rows' covariates, with the columns that were fitted.
            T0: The treatment to compare with, by default the control.
            T1: The treatment whose effect is wanted, by default the treated arm.

        Example:
            effects = model.effect(x)
        """
        change = self._level(T1, 1) - self._level(T0, 0)
        return self._effect(self._inputs(X)) * change

    def _level(self, label: Any, usual: int) -> Any:
        """A label as 0 or 1; a dose as it is."""
        if label is None or (arms := self._fitted.arms) is None:
            return usual if label is None else np.asarray(label, float).squeeze()
        known = pd.Series(arms, name="T")
        given = pd.Series(np.ravel(label))
        levels = given.map({x: arms.index(find_label(known, x, "arm")) for x in given.unique()})
        return levels.to_numpy().squeeze()

    def _contrast(self, T0: Any, T1: Any) -> Float[np.ndarray, "... level"]:
        fitted = self._fitted
        if fitted.dose and (T0 is None or T1 is None):
            if T0 is None and T1 is None:
                return fitted.dose.per_unit
            raise EvtypeError("Give both doses, T0 and T1; or neither, for the effect per unit.")
        if T1 is None and len(arms := fitted.arms or ()) > 2:
            raise EvtypeError(f"There are several arms; choose T1 from: {listing(arms[1:])}.")
        return fitted.memberships(self._level(T1, 1)) - fitted.memberships(self._level(T0, 0))

    def const_marginal_effect(self, X: Any = None) -> Float[np.ndarray, "row arm"]:
        """Each row's effect of each arm against the control, as EconML's `RScorer` needs them.

        Args:
            X: The rows' covariates, with the columns that were fitted.

        Example:
            n_rows, n_treated_arms = model.const_marginal_effect(x).shape
        """
        if self._fitted.arms is None:
            raise EvtypeError(
                "A dose's effect per unit is not constant; use effect with T0 and T1."
            )
        return self.effect(X)[:, None]

    def _average(self, X: Any, T0: Any, T1: Any) -> Average | None:
        """The average over the fitted rows, if that is what the arguments ask for."""
        fitted = self._fitted
        if X is not None and not (self.is_general and fitted.rows_hash == _hash(self._table(X))):
            return None
        if fitted.average is None or (contrast := self._contrast(T0, T1)).ndim > 1:
            return None
        if fitted.means:
            return fitted.means.contrast(contrast)
        own, sign = fitted.average, contrast[1]
        scaled = {"value": sign * own.value, "from_records": sign * own.from_records}
        return own.replace(**scaled, standard_error=abs(sign) * own.standard_error)

    def ate(self, X: Any = None, *, T0: Any = None, T1: Any = None) -> float:
        """The average treatment effect (ATE) of going from T0 to T1.

        Args:
            X: Leave it out for the doubly robust average over the fitted rows, which has an
                interval. Give covariates for the plain mean of `effect(X)`.
            T0: The treatment to compare with, by default the control.
            T1: The treatment whose effect is wanted, by default the treated arm.

        Example:
            print(model.ate(), model.ate(x[:10]))
        """
        average = self._average(X, T0, T1)
        return float(average.value if average else self.effect(X, T0=T0, T1=T1).mean())

    def ate_interval(
        self, X: Any = None, *, T0: Any = None, T1: Any = None, alpha: float = 0.05
    ) -> tuple[float, float]:
        """The confidence interval of `ate` for the same arguments, as (low, high).

        Args:
            X: Leave it out. A mean of predictions has no interval, so covariates are refused,
                unless they are a `Stack`'s fitted rows and the average is their plain mean.
            T0: The treatment to compare with, by default the control.
            T1: The treatment whose effect is wanted, by default the treated arm.
            alpha: One less the confidence level.

        Example:
            low, high = model.ate_interval(alpha=0.1)
        """
        if not 0 < alpha < 1:
            raise EvtypeError(f"alpha = {alpha}; give a share between 0 and 1, such as 0.05.")
        if self._fitted.average is None:
            raise EvtypeError(
                'This fit has no interval: that needs two arms and inference="auto", or the '
                "default estimator, Stack."
            )
        if (average := self._average(X, T0, T1)) is None:
            raise EvtypeError(
                "With these arguments, ate is a mean of predictions, which has no interval. For "
                "the average over the fitted rows, leave X out, and give one T0 and one T1. For a "
                "subgroup's average and interval, give by= to evtype.effect."
            )
        return average.interval(alpha)


class _Seeded(Settings):
    random_state: Seed


def _hash(table: pd.DataFrame) -> int:
    """Of the rows in any order. It is never 0."""
    return (table.shape[1] and int(pd.util.hash_pandas_object(table, index=False).sum())) or 1
