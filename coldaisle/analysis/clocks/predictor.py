"""A GPU job's run time and power at a lower clock, from one run at its usual clock.

At the share x of that clock:

    b = logistic(level - per_memory * memory² + z)
    the time at work = (1 - b + b / x ** overlap) ** (1 / overlap)
    the GPUs' power = x ** exponent

`memory` is how busy the GPU's memory is while the GPU works. A job that waits for memory loses
little, until its computing no longer hides behind that wait. `z` is what the application has of its
own, and the exponent differs between GPU models.
The site's sweeps and trials narrow both down.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, ndtri


class Prior(NamedTuple):
    """The constants of the formulas."""

    level: float
    per_memory: float
    overlap: float
    exponent: float


# benchmarks/clocks.py fits these to Wang and Chu's sweeps of a V100 and a GTX 980 (ICPADS 2018).
PRIOR = Prior(level=1.89, per_memory=7.56, overlap=9.02, exponent=1.14)
# How far z differs between applications, and between GPU models.
_APP_SPREAD, _MODEL_SPREAD = 1.2, 0.6
# The same for the logarithm of the exponent.
_APP_EXPONENT_SPREAD, _MODEL_EXPONENT_SPREAD = 0.25, 0.4
# The clock is never advised below this share, where the formulas say too little.
LOWEST_SHARE = 0.65
# A clock is advised only if it keeps within the bound on the slowdown with this probability.
_WITHIN_BOUND = 0.6
# Its gain is clear if the energy falls by this share, and the EDP falls with that probability.
_LEAST_SAVING, _GAIN_PROBABILITY = 0.03, 0.75

_Z = np.linspace(-12, 6, 91)
# Predictions are made at these probabilities of z and of the exponent, in every combination.
_LEVELS = (np.arange(20) + 0.5) / 20


class Profile(NamedTuple):
    """How a job uses its GPUs, and their share of its energy. Each is from 0 to 1, or an array."""

    use: float | np.ndarray
    memory: float | np.ndarray
    gpu_share: float | np.ndarray = 1.0


class Observation(NamedTuple):
    """How an application's time and GPU power changed at a `share` of its clock.

    Both are logarithms of ratios. `time_error` is the first one's standard error.
    """

    app: object
    profile: Profile | None
    share: float
    time: float
    time_error: float
    power: float


def time_ratio(
    prior: Prior, profile: Profile, share: np.ndarray | float, z: np.ndarray | float
) -> np.ndarray:
    """Return the run time at a share of the clock, as a multiple of the usual one."""
    bound = expit(prior.level - prior.per_memory * profile.memory**2 + z)
    working = (1 - bound + bound * share**-prior.overlap) ** (1 / prior.overlap)
    return np.asarray(1 + profile.use * (working - 1))


@dataclass(frozen=True)
class Predictor:
    """Equally likely values of z and of the exponent, for one application on one GPU model."""

    prior: Prior
    z: np.ndarray
    exponents: np.ndarray

    @classmethod
    def of(cls, app: object = None, seen: Sequence[Observation] = (), prior: Prior = PRIOR) -> Self:
        """Correct the prior by what was `seen` on this GPU model, in this application or others."""
        fits: dict[object, np.ndarray] = {}
        for one in seen:
            if one.profile:
                miss = np.log(time_ratio(prior, one.profile, one.share, _Z)) - one.time
                fits[one.app] = fits.get(one.app, 1) * _density(
                    miss, np.hypot(one.time_error, 0.01)
                )
        own_given_model, model = (
            _density(_Z[:, None] - _Z, _APP_SPREAD),
            _density(_Z, _MODEL_SPREAD),
        )
        for fit in (fit for other, fit in fits.items() if other != app):
            model *= fit @ own_given_model
            model /= model.sum()
        weights = (own_given_model @ model) * fits.get(app, 1)
        z = np.interp(_LEVELS, (weights.cumsum() - weights / 2) / weights.sum(), _Z)
        return cls(prior, z, _exponents(app, seen, prior))

    def ratios(self, profile: Profile, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ratios of a job's time and energy, by share and equally likely case."""
        shares = shares[:, None, None]
        time = time_ratio(self.prior, profile, shares, self.z[:, None])
        energy = time * (1 - profile.gpu_share * (1 - shares**self.exponents))
        cases = (len(shares), len(self.z) * len(self.exponents))
        return np.broadcast_to(time, energy.shape).reshape(cases), energy.reshape(cases)

    def best(self, profile: Profile, shares: np.ndarray, max_slowdown: float) -> int | None:
        """Return which of the shares saves most energy within the bound, if any clearly gains."""
        time, energy = self.ratios(profile, shares)
        typical = np.median(energy, axis=1)
        fits = (
            (shares >= LOWEST_SHARE)
            & ((time <= 1 + max_slowdown).mean(axis=1) >= _WITHIN_BOUND)
            & ((time * energy < 1).mean(axis=1) >= _GAIN_PROBABILITY)
            & (typical <= 1 - _LEAST_SAVING)
        )
        return int(np.where(fits, typical, np.inf).argmin()) if fits.any() else None


def _density(miss: np.ndarray, spread: float) -> np.ndarray:
    """Return a bell curve with long tails, since whole applications stray far from kernels."""
    return np.asarray((1 + (miss / spread) ** 2 / 4) ** -2.5)


def _exponents(app: object, seen: Sequence[Observation], prior: Prior) -> np.ndarray:
    """Return equally likely exponents. An application's own measurements replace the others'."""
    found: dict[object, list[float]] = {}
    for one in (one for one in seen if np.isfinite(one.power)):
        found.setdefault(one.app, []).append(np.log(max(one.power / np.log(one.share), 0.05)))
    if app in found:
        centre, spread = float(np.median(found[app])), _APP_EXPONENT_SPREAD / 2
    else:
        values = [np.log(prior.exponent), *(np.median(own) for own in found.values())]
        weights = [_MODEL_EXPONENT_SPREAD**-2] + [_APP_EXPONENT_SPREAD**-2] * len(found)
        centre = float(np.average(values, weights=weights))
        spread = np.sqrt(1 / sum(weights) + _APP_EXPONENT_SPREAD**2)
    return np.asarray(np.exp(centre + spread * ndtri(_LEVELS)))
