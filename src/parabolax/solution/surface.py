"""The solution at any time and state: a value function, interpolated in time, with its events applied."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from parabolax.core.arrays import HostPerPoint, HostPoints, HostVector, Times
from parabolax.core.runtime import Seed, on_device, parallel, precision
from parabolax.equation.equation import Equation, terminal
from parabolax.equation.events import Event, Exercise, decide
from parabolax.equation.problem import Problem
from parabolax.simulation.grid import Grid
from parabolax.simulation.noise import batch_size, noise_by_step
from parabolax.simulation.paths import simulate
from parabolax.solution.value_function import ValueFunction

_SAME_DATE = 1e-6  # of the horizon
_DECIMALS = range(3, 13)  # to which a date may be written; two would move a time in years by more than a day
_ROUNDING = 0.05  # the most that it may move a date, as a share of the way to the nearest other
_NEAR = 0.3  # of the spread: how far from the start the correction of the gradient reaches
_PATHS = 16384  # for the probabilities of exercise


class PointValues(NamedTuple):
    value: HostPerPoint
    gradient: HostPoints
    inside: Bool[np.ndarray, " n"]
    exercise: Bool[np.ndarray, " n"]


class _Continuation(NamedTuple):
    value: HostPerPoint  # as fitted
    correction: Float[Any, " *n"]  # of that value
    gradient: HostPoints  # corrected
    inside: Bool[np.ndarray, " n"]


@dataclass(frozen=True)
class Surface:
    """The corrections make it agree at the start with a value and a gradient that are known better."""

    equation: Equation
    function: ValueFunction | None  # None for a horizon of zero
    continuous: bool  # the obstacle holds between the dates too
    value_correction: float
    gradient_correction: HostVector
    exercise_tolerance: float = 0.0  # how far above the obstacle a fit that lies on it may be

    @staticmethod
    def of(problem: Problem, function: ValueFunction | None) -> "Surface":
        return Surface(problem.equation, function, problem.continuous, 0.0, np.zeros(problem.dimension))

    def corrected(self, start: HostVector, value: float, gradient: HostVector | None) -> "Surface":
        """With this continuation value and gradient at the start, in the user's coordinates."""
        assert self.function is not None
        with precision(self.double):
            starts = np.tile(self.equation.start, (batch_size(len(start)), 1))
            fitted = jax.device_get(self.function.at(on_device(self.equation), 0, starts))
        surface = replace(self, value_correction=value - float(fitted.value[0]))
        if gradient is None:
            return surface
        _, jacobian = self.equation.process.from_state(start)
        return replace(surface, gradient_correction=gradient / jacobian - fitted.gradient[0])

    @property
    def double(self) -> bool:
        """Whether it is computed in double precision."""
        return self.function.scale.dtype == np.float64 if self.function else self.equation.double

    @property
    def times(self) -> Times:
        return self.function.times if self.function else np.zeros(1)

    @property
    def events(self) -> list[Event | None]:
        return self.function.events if self.function else [None if not self.equation.has_obstacle else Exercise(0.0)]

    @property
    def event_dates(self) -> Times:
        return self.times[[event is not None for event in self.events]]

    def evaluate(self, t: HostPerPoint, states: HostPoints) -> PointValues:
        x, jacobian = self.equation.process.from_state(states)
        found = self.in_working_coordinates(self.snapped(t), x)
        with np.errstate(invalid="ignore"):
            np.multiply(found.gradient, jacobian, out=found.gradient)
        return found._replace(inside=found.inside & np.isfinite(found.value))

    def snapped(self, t: Any) -> Float[np.ndarray, " *n"]:
        """The times, with each that is an event's date or the horizon, rounded or cut short, replaced by that date."""
        dates = np.union1d(self.times[[0, -1]], [] if self.continuous else self.event_dates)
        gaps = np.diff(dates, prepend=-np.inf, append=np.inf)
        reach = _ROUNDING * np.minimum(gaps[1:], gaps[:-1])
        t = np.array(t, float)
        nearest = np.searchsorted((dates[1:] + dates[:-1]) / 2, t)
        near = abs(t - dates[nearest]) <= reach[nearest]
        given, date, units = t[near, None], dates[nearest[near], None], 10.0 ** np.array(_DECIMALS)
        written = np.hstack([np.round(date * units) / units, np.floor(date * units) / units])
        matches = np.isclose(given, written, rtol=np.finfo("float32").eps, atol=0).any(1, keepdims=True)
        t[near] = np.where(matches, date, given)[:, 0]
        return t

    def exercise_probabilities(self, seed: Seed) -> tuple[Times, Times]:
        """The exercise dates, and the share of plain paths that the rule first stops on each."""
        process, paths = self.equation.process, batch_size(len(self.equation.start))

        def shares(batch: int) -> list[float]:
            start, alive, found = on_device(np.tile(self.equation.start, (paths, 1))), np.ones(paths, bool), []
            for now in simulate(grid, start, noise_by_step(seed / batch, process, paths, first=1)):
                if self.events[now.date] is not None:
                    t = np.full(paths, self.times[now.date])
                    stops = alive & self._from_date(equation, now.date, t, np.asarray(now.x)).exercise
                    alive &= ~stops
                    found.append(stops.mean())
            return found

        with precision(self.double):
            equation, grid = on_device(self.equation), Grid.on(process, self.times)
            return self.event_dates, np.mean(parallel(shares, range(_PATHS // paths)), axis=0)

    def in_working_coordinates(self, t: HostPerPoint, x: HostPoints) -> PointValues:
        times = self.times
        dates = (np.searchsorted(times - _SAME_DATE * times[-1], t, side="right") - 1).clip(0)
        t = np.where(abs(t - times[dates]) <= _SAME_DATE * times[-1], times[dates], t)
        order, size = np.argsort(dates, kind="stable"), batch_size(x.shape[1])
        groups = np.split(order, np.flatnonzero(np.diff(dates[order])) + 1)
        values = PointValues(np.empty(len(t)), np.empty(x.shape), np.empty(len(t), bool), np.empty(len(t), bool))

        def fill(rows: Int[np.ndarray, " rows"]) -> None:
            padded = np.resize(rows, size)  # one shape, and so one compilation
            with np.errstate(all="ignore"):
                found = self._from_date(equation, int(dates[rows[0]]), t[padded], x[padded])
            for whole, part in zip(values, found, strict=True):
                whole[rows] = part[: len(rows)]

        with precision(self.double):
            equation = on_device(self.equation)
            parallel(fill, [group[k : k + size] for group in groups for k in range(0, len(group), size)])
        return values._replace(inside=values.inside & (t >= 0) & (t <= times[-1]))

    def _from_date(self, equation: Equation, i: int, t: HostPerPoint, x: HostPoints) -> PointValues:
        """At times from date i up to the next."""
        fitted, correction, gradient, inside = self._continuation(equation, i, t, x)
        if (event := self.events[i]) is None:
            return PointValues(fitted + correction, gradient, inside, np.zeros(len(t), bool))
        payoff, due = jax.device_get(event.payoff(equation, t, x)), self.continuous | (t == self.times[i])
        # The rule is the fit's own, as it was on the paths that gave the value.
        premium = decide(event, payoff.value, fitted).premium
        exercise = due & (premium >= -self.exercise_tolerance * (payoff.value != 0))
        # Whatever the rule, the value is never below the payoff.
        taken = due & ((premium >= 0) | decide(Exercise(), payoff.value, fitted + correction).ends)
        value = np.where(taken, payoff.value, fitted + correction)
        return PointValues(value, np.where(taken[:, None], payoff.gradient, gradient), inside, exercise)

    def _continuation(self, equation: Equation, i: int, t: HostPerPoint, x: HostPoints) -> _Continuation:
        function, times = self.function, self.times
        if function is None or i == len(times) - 1:
            value, gradient = jax.device_get(terminal(equation, x))
            return _Continuation(value, 0.0, gradient, np.ones(len(t), bool))
        (value, gradient), inside = function.between(equation, i, t, x, continuous=self.continuous)
        correction = self.value_correction * (1 - t / times[-1])
        if i == 0:
            # The correction of the gradient says nothing of points that are far from the start, so it fades there.
            scale, slope = function.scale, self.gradient_correction
            share = t / times[1]
            earlier = x - share[:, None] * (function.centre(1) - function.centre(0))
            away = (earlier - self.equation.start) / (_NEAR * scale)
            lift, fade = _NEAR * away @ (slope * scale), (1 - share) * np.exp(-(away**2).mean(1) / 2)
            correction += fade * lift
            gradient += fade[:, None] * (slope - lift[:, None] * away / (_NEAR * scale * len(scale)))
        return _Continuation(value, correction, gradient, inside)
