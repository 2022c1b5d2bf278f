"""What all estimators share: EconML's conventions, scikit-learn's parameters, and files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from evtype.effects.average import Average, RowScores, doubly_robust
from evtype.effects.design import Design, Units
from evtype.effects.sample import Sample, as_covariates, as_sample
from evtype.effects.tables.names import Label, find_label
from evtype.errors import EvtypeError, require_one_of
from evtype.files import Output, check_output
from evtype.runs.checkpoint import load_checkpoint, save_checkpoint
from evtype.settings import Settings

FILE_MARK = "evtype estimator"
Weights = dict[str, Tensor]


class Fitted(Settings):
    """All that fitting finds, but for tensors."""

    design: Design
    units: Units
    covariates: tuple[str, ...] = ()
    kind: str = ""  # The belief or the loss that was used.
    arms: tuple[Label, Label] | None = None
    notes: tuple[str, ...] = ()
    average: Average | None = None
    rows_hash: int = 0
    more: dict[str, Any] = Field(default_factory=dict)  # What only one estimator needs.


class Saved:
    """With the two methods that scikit-learn's `clone` needs. Its base class is slow to import."""

    __dataclass_fields__: ClassVar[dict[str, Any]]  # Subclasses are dataclasses.
    fitted_: Fitted
    tensors_: Weights
    # Of each fitted row, and which of the given rows were fitted. These two are not saved.
    scores_: RowScores | None
    used_: np.ndarray

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **changes: Any) -> Self:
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

    def _inputs(self, X: Any) -> Float[Tensor, "row input"]:
        return self._fitted.design(as_covariates(X, self._fitted.covariates))

    def save(self, path: str | Path) -> None:
        """One safetensors file, with no pickle in it."""
        notes = {
            "is": FILE_MARK,
            "class": type(self).__name__,
            "parameters": {k: _plain(v) for k, v in self.get_params().items()},
            "fitted": self._fitted.model_dump(mode="json"),
        }
        save_checkpoint(check_output(path, Output((), FILE_MARK)), self.tensors_, notes)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        fault = f"{path} is not a whole file saved by an estimator; give one, or fit again."
        tensors, notes = load_checkpoint(Path(path), fault)
        if notes.get("is") != FILE_MARK:
            raise EvtypeError(fault)
        if notes["class"] != cls.__name__:
            raise EvtypeError(f"{path} holds a {notes['class']}; load it with that class.")
        given = notes["parameters"]
        estimator = cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in given.items()})
        estimator.fitted_, estimator.tensors_ = Fitted.parse(notes["fitted"], path), tensors
        return estimator


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else np.asarray(value).tolist()


@dataclass(kw_only=True, eq=False, repr=False)
class EffectEstimator(Saved):
    """`control` and `treated` name the arms; by default they are told from the labels."""

    control: Any = None
    treated: Any = None
    random_state: int = 0
    takes_doses: ClassVar[bool] = False

    def _prepared(self, sample: Sample) -> Sample:
        return sample

    def _learn(self, samples: Sequence[Sample]) -> list[tuple[Fitted, Weights]]:
        raise NotImplementedError

    def _effect(self, x: Float[Tensor, "row input"]) -> Float[np.ndarray, " row"]:
        raise NotImplementedError

    def fit(self, Y: Any, T: Any, *, X: Any = None, inference: str | None = "auto") -> Self:
        """With `inference=None` the doubly robust average, and so `ate_interval`, is skipped."""
        return self._become(self.fit_each([(Y, T, X)], inference)[0])

    def fit_each(
        self, tables: Sequence[tuple[Any, Any, Any]], inference: str | None = "auto"
    ) -> list[Self]:
        """A fitted copy for each (Y, T, X). They are trained together, which is much faster."""
        require_one_of("inference", inference, ["auto", None])
        given = [as_sample(*t, self.control, self.treated, self.takes_doses) for t in tables]
        samples = [self._prepared(sample) for sample in given]
        learned = self._learn(samples)
        scores = {n: sample.scores for n, sample in enumerate(samples) if sample.scores}
        asked = {
            n: sample
            for n, sample in enumerate(samples)
            if inference and sample.arms and sample.is_adjustable and n not in scores
        }
        scores |= zip(asked, doubly_robust([*asked.values()], self.random_state), strict=True)
        copies = [replace(self) for _ in samples]
        for n, (copy, sample) in enumerate(zip(copies, samples, strict=True)):
            (fitted, copy.tensors_), names = learned[n], tuple(given[n].x)
            copy.scores_, copy.used_ = scores.get(n), sample.used
            copy.fitted_ = fitted.replace(
                covariates=names,
                arms=sample.arms,
                notes=sample.notes + fitted.notes,
                average=copy.scores_ and copy.scores_.average,
                rows_hash=_hash(as_covariates(tables[n][2], names)),
            )
        return copies

    def effect(self, X: Any = None, *, T0: Any = None, T1: Any = None) -> Float[np.ndarray, " row"]:
        """For each row, the effect of going from T0, the control, to T1, the treated."""
        change = self._level(T1, 1) - self._level(T0, 0)
        return self._effect(self._inputs(X)) * change

    def _level(self, label: Any, usual: int) -> Any:
        """A label as 0 or 1; a dose as it is."""
        if label is None or (arms := self._fitted.arms) is None:
            return usual if label is None else np.asarray(label, float).squeeze()
        known = pd.Series(arms, name="T")
        given = pd.Series(np.ravel(label))
        levels = given.map({x: arms.index(find_label(known, x, "arm's")) for x in given.unique()})
        return levels.to_numpy().squeeze()

    def ate(self, X: Any = None, *, T0: Any = None, T1: Any = None) -> float:
        """The mean of `effect(X)`; without X, the doubly robust mean over the fitted rows."""
        if X is None and self._fitted.average:
            return float(self.average_.value * (self._level(T1, 1) - self._level(T0, 0)))
        return float(self.effect(X, T0=T0, T1=T1).mean())

    def ate_interval(self, X: Any = None, *, alpha: float = 0.05) -> tuple[float, float]:
        """The confidence interval of the doubly robust mean effect over the fitted rows."""
        if not 0 < alpha < 1:
            raise EvtypeError(f"alpha = {alpha}; give a share between 0 and 1, such as 0.05.")
        names = self._fitted.covariates
        if names and X is not None and _hash(as_covariates(X, names)) != self._fitted.rows_hash:
            raise EvtypeError("The interval is for the fitted rows only; leave X out or fit on it.")
        return self.average_.interval(alpha)

    @property
    def average_(self) -> Average:
        if self._fitted.average is None:
            raise EvtypeError(
                'The doubly robust average needs two arms and inference="auto"; fit with those, '
                "or take the mean of the rows' effects with ate(X)."
            )
        return self._fitted.average


def _hash(table: pd.DataFrame) -> int:
    return int(pd.util.hash_pandas_object(table, index=False).sum()) if table.shape[1] else 0
