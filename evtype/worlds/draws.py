"""Randomness as an argument: arrays of draws whose first axis is the world."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from evtype.errors import EvtypeError
from evtype.settings import choices

Domain = Literal["train", "validation", "test", "novel"]
Purpose = Literal["size", "world", "evidence", "spare", "foreign", "picture", "mix", "labels"]


def generator(
    domain: Domain, seed: int, index: int, purpose: Purpose, repeat: int = 0
) -> np.random.Generator:
    """The stream for one training step or one evaluation world.

    The domain is part of the key, so no choice of seeds makes two domains share a stream.
    """
    if not 0 <= index < 2**32:
        raise EvtypeError(f"There is no world number {index}; choose one from 0 to {2**32 - 1}.")
    key = (choices(Domain).index(domain), choices(Purpose).index(purpose), repeat, int(index))
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


@dataclass(frozen=True)
class Draws:
    generators: tuple[np.random.Generator, ...]
    worlds_each: int

    def __len__(self) -> int:
        return len(self.generators) * self.worlds_each

    def uniform(
        self, *shape: int, between: tuple[float, float] = (0, 1)
    ) -> Float[np.ndarray, "world ..."]:
        size = (self.worlds_each, *shape)
        return np.concatenate([rng.uniform(*between, size) for rng in self.generators])

    def normal(self, *shape: int) -> Float[np.ndarray, "world ..."]:
        size = (self.worlds_each, *shape)
        return np.concatenate([rng.standard_normal(size) for rng in self.generators])

    def gamma(
        self, shape: Float[np.ndarray, "world node"], wanted: np.ndarray, n: int
    ) -> Float[np.ndarray, "wanted sample"]:
        """`n` draws for each wanted entry, with that entry's shape parameter and a scale of 1."""
        shapes, chosen = (np.split(each, len(self.generators)) for each in (shape, wanted))
        return np.concatenate(
            [
                rng.standard_gamma(own[at][:, None], (at.sum(), n))
                for rng, own, at in zip(self.generators, shapes, chosen, strict=True)
            ]
        )

    def integers(self, below: int, *shape: int) -> Int[np.ndarray, "world ..."]:
        return (self.uniform(*shape) * below).astype(np.int64)

    def signs(self, *shape: int) -> Int[np.ndarray, "world ..."]:
        return 2 * self.integers(2, *shape) - 1

    def permutations(self, *shape: int) -> Int[np.ndarray, "world ..."]:
        """Permutations along the last axis."""
        return self.uniform(*shape).argsort(-1)


def step_draws(seed: int, step: int, n_worlds: int) -> Draws:
    """One stream for a whole training batch."""
    return Draws((generator("train", seed, step, "world"),), n_worlds)


def world_draws(
    domain: Domain, seed: int, worlds: Iterable[int], purpose: Purpose, repeat: int = 0
) -> Draws:
    """A stream for each world, so that a world is the same alone or in any batch."""
    return Draws(tuple(generator(domain, seed, world, purpose, repeat) for world in worlds), 1)
