"""A fit as a function of time and state."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from parabolax.equation.paths import batch_size
from parabolax.equation.problem import Equation
from parabolax.learning.fit import Fit
from parabolax.learning.network import evaluate
from parabolax.methods.backward.survey import terminal
from parabolax.runtime import on_device, parallel, precision


class Values(NamedTuple):
    """The solution at some points."""

    value: np.ndarray
    gradient: np.ndarray
    inside: np.ndarray  # False outside the region that was solved, where the other two are only extrapolation


@dataclass(frozen=True)
class Surface:
    """The networks, interpolated in time and made to agree at the start with the corrected value and gradient."""

    equation: Equation
    fit: Fit | None  # None for a horizon of zero
    offset: float
    tilt: np.ndarray

    @staticmethod
    def through(equation: Equation, fit: Fit, value: float, gradient: np.ndarray) -> "Surface":
        raw = Surface(equation, fit, 0.0, 0 * gradient)._working(np.zeros(1), equation.start[None])
        return Surface(equation, fit, value - raw.value[0], gradient - raw.gradient[0])

    @property
    def double(self) -> bool:
        """Whether it is computed in double precision."""
        return self.fit.networks[0].heads.dtype == np.float64 if self.fit else self.equation.double

    def __call__(self, t: np.ndarray, states: np.ndarray) -> Values:
        """For a vector of times and a matrix of states."""
        x, stretch = self.equation.process.from_state(states)
        values = self._working(t, x)
        with np.errstate(invalid="ignore"):
            gradient = np.multiply(values.gradient, stretch, out=values.gradient)
        return Values(values.value, gradient, values.inside & np.isfinite(values.value))

    def _working(self, t: np.ndarray, x: np.ndarray) -> Values:
        times = self.fit.times if self.fit else np.zeros(1)
        dates = (np.searchsorted(times, t, side="right") - 1).clip(0)
        order, size = np.argsort(dates, kind="stable"), batch_size(x.shape[1])
        groups = np.split(order, np.flatnonzero(np.diff(dates[order])) + 1)
        values = Values(np.empty(len(t)), np.empty(x.shape), np.empty(len(t), bool))

        def fill(rows: np.ndarray) -> None:
            padded = np.resize(rows, size)  # one shape, and so one compilation
            with np.errstate(all="ignore"):
                found = self._between(equation, int(dates[rows[0]]), t[padded], x[padded])
            for whole, part in zip(values, found, strict=True):
                whole[rows] = part[: len(rows)]

        with precision(self.double):
            equation = on_device(self.equation)
            parallel(fill, [group[k : k + size] for group in groups for k in range(0, len(group), size)])
        return values._replace(inside=values.inside & (t >= 0) & (t <= times[-1]))

    def _between(self, equation: Equation, i: int, t: np.ndarray, x: np.ndarray) -> Values:
        if self.fit is None or i == len(self.fit.times) - 1:
            value, gradient = jax.device_get(terminal(equation, x))
            return Values(value, gradient, np.ones(len(t), bool))
        times, (first, second) = self.fit.times, self.fit.networks[i : i + 2]
        share = (t - times[i]) / (times[i + 1] - times[i])
        # Interpolate along the drift, so that each network is asked about the region that it has seen.
        centre, scale = np.asarray(first.frame.centre), np.asarray(first.frame.scale)
        drift = np.asarray(second.frame.centre) - centre
        earlier = x - share[:, None] * drift
        near, far = jax.device_get(
            [evaluate(equation, first, earlier, 0.0), evaluate(equation, second, earlier + drift, 0.0)]
        )
        value = (
            near.value + np.where(share == 0, 0, share * (far.value - near.value)) + self.offset * (1 - t / times[-1])
        )
        gradient = near.gradient + share[:, None] * (far.gradient - near.gradient)
        if i == 0:
            value += (1 - share) * ((earlier - self.equation.start) @ self.tilt)
            gradient += (1 - share[:, None]) * self.tilt
        return Values(value, gradient, self.fit.region.contains(i, share, (earlier - centre) / scale))
