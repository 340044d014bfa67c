"""Every method treats each feature that its `Supports` claims, and refuses each other one by name."""

from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from significance import SOBOL_BARS, assert_converged_to
from small_problems import QUICK, SLOPE, VALUE, WAVE, line

import parabolax as px
from parabolax.estimation.estimate import Estimate
from parabolax.estimation.sensitivities import Sensitivities
from parabolax.methods.base import Method, Outcome
from parabolax.methods.catalogue import METHODS
from parabolax.studies.path_errors import path_errors

pytestmark = pytest.mark.usefixtures("rough_derivatives")

# The features of an equation, each with the words that refuse it.
FEATURES = {
    "obstacle": "an obstacle",
    "driver_in_z": "a driver that uses z",
    "nonlinear_driver": "a driver that is not linear",
    "general_process": "a drift or diffusion that has no exact step",
    "over_three_dimensions": "more than 3 dimensions",
    "many_dimensions": "more than 32 dimensions",
}
SMALL = {"network": px.Gated(1, 24), "rate": 1e-2}
BUDGETS = {"dgm": SMALL | {"iterations": 2000}, "tdgf": SMALL | {"first": 1500, "iterations": 300, "rate": 2e-3}}
DATE, FLOOR, START = 0.5, 0.28, -0.8  # the obstacle is this floor on this date


def quick(name, steps=8):
    kind = METHODS[name]
    return kind(steps, **BUDGETS.get(name, QUICK if issubclass(kind, px.Scheme) else {}))


def claimed(name):
    return frozenset(feature for feature in FEATURES if getattr(METHODS[name].supports, feature))


def coefficients(features, xp, s):
    """The drift and the volatility of s. Without a general process, they keep their values at the start."""
    bend = xp.tanh(s - START) ** 2 if "general_process" in features else 0.0
    return 0.7 + 1.2 * bend, 0.6 + 0.1 * bend


def driver(features, xp, y, z):
    value = -y / 4
    value += 0.6 * z if "driver_in_z" in features else 0
    return value + (0.4 * (1 - xp.cos(2 * y)) if "nonlinear_driver" in features else 0)


def problem_with(features):
    """Its solution is a function of s alone, which the first and the last coordinate drive in equal parts."""
    unit = np.zeros(33 if "many_dimensions" in features else 4 if "over_three_dimensions" in features else 2)
    unit[[0, -1]] = 0.5**0.5
    exercise = {"obstacle": lambda t, x: FLOOR + 0 * x[0], "dates": [DATE]} if "obstacle" in features else {}
    return px.Problem(
        process=px.Diffusion(
            lambda t, x: coefficients(features, jnp, unit @ x)[0] * unit,
            lambda t, x: coefficients(features, jnp, unit @ x)[1],
        ),
        driver=lambda t, x, y, z: driver(features, jnp, y, unit @ z),
        terminal=lambda x: jnp.tanh(unit @ x),
        start=START * unit,
        horizon=1,
        **exercise,
    )


@cache
def exact(features, share=1.0):
    """The value at the start, by finite differences in s, to 1e-4. `share` is the part of s that moves."""

    def on_a_grid(points):
        s, ds = np.linspace(START - 6, START + 6, points, retstep=True)
        steps, u = 2 * round(1 / ds**2), np.tanh(s)
        drift, volatility = coefficients(features, np, s[1:-1])
        for step in range(steps)[::-1]:
            slope, bend = (u[2:] - u[:-2]) / (2 * ds), np.diff(u, 2) / ds**2
            generated = share * (drift * slope + volatility**2 / 2 * bend)
            u[1:-1] += (generated + driver(features, np, u[1:-1], share * volatility * slope)) / steps
            if "obstacle" in features and step == DATE * steps:
                u = np.maximum(u, FLOOR)
        return u[points // 2]

    return on_a_grid(481)


def ignoring(feature, features):
    """The value that a method would find if it overlooked this feature, or the coordinates past its limit."""
    return exact(features, share=0.5) if feature.endswith("dimensions") else exact(features - {feature})


def test_every_field_of_supports_is_tested_here():
    assert set(px.Supports._fields) == {*FEATURES, "surface", "tolerance"}


@pytest.mark.parametrize("name", METHODS)
def test_all_claimed_features_at_once(name):
    features = claimed(name)
    problem, value = problem_with(features), exact(features)
    assert problem.equation.features == features
    bound = min(abs(ignoring(each, features) - value) for each in features) / 2  # so ignoring any one fails
    if METHODS[name].supports.tolerance:
        assert_converged_to(px.solve(problem, METHODS[name](), atol=bound / SOBOL_BARS), value)
    else:
        steps = 24 if "obstacle" in features else 10  # the obstacle moves the value least
        assert px.solve(problem, quick(name, steps)).value == pytest.approx(value, abs=bound)


@pytest.mark.parametrize("name", METHODS)
def test_each_other_feature_is_refused_by_name(name):
    for feature in FEATURES.keys() - claimed(name):
        words = FEATURES[
            "over_three_dimensions"
            if "over_three_dimensions" not in claimed(name) and feature == "many_dimensions"
            else feature
        ]
        with pytest.raises(px.InputError, match=f"{name} cannot treat {words}.*; use backward"):
            px.solve(problem_with({feature}), quick(name))


@pytest.fixture(scope="module")
def solved():
    """The wave, which has none of the features."""
    return cache(lambda name: solve(name, seed=0))


def solve(name, seed, brief=False):
    method = quick(name)
    if brief and not method.supports.tolerance:  # the same compiled code, with less training
        method = replace(method, steps=2, **{"iterations": 300} if name in BUDGETS else {})
    return px.solve(WAVE, method, rtol=1e-2 if METHODS[name].supports.tolerance else None, seed=seed)


@pytest.mark.parametrize("name", METHODS)
def test_the_result_at_the_start_and_along_paths(name, solved):
    solution, method = solved(name), quick(name)
    assert (solution.method, solution.steps) == (name, 8)
    assert solution.value == pytest.approx(VALUE, abs=0.025)
    assert solution.gradient == pytest.approx([SLOPE] * 2, abs=0.08)
    assert method.y_and_z() is None or path_errors(solution, method)[0] < 0.12


@pytest.mark.parametrize("name", METHODS)
def test_the_seed_decides_the_result(name):
    first, again, other = (solve(name, seed, brief=True) for seed in (0, 0, 1))
    assert (again.value, again.error, *again.gradient) == (first.value, first.error, *first.gradient)
    assert (other.value == first.value) == (name == "finite-difference")  # which draws no random numbers


@pytest.mark.parametrize("name", METHODS)
def test_a_surface_is_given_or_refused(name, solved, tmp_path):
    solution = solved(name)
    if not METHODS[name].supports.surface:
        with pytest.raises(px.InputError, match=f"{name} gives u at the start only"):
            solution(0.6, [0, 0.2])
        return
    solution.save(tmp_path / "s.npz")
    loaded = px.load(tmp_path / "s.npz", WAVE)
    assert loaded(0, WAVE.start) == pytest.approx(solution.value)
    assert loaded(0.6, [0, 0.2]) == solution(0.6, [0, 0.2]) == pytest.approx(np.exp(-0.3) * np.cos(0.2), abs=0.03)


@pytest.mark.parametrize("name", METHODS)
def test_a_tolerance_is_met_or_refused(name, solved):
    first = solved(name)
    if not METHODS[name].supports.tolerance:
        assert first.error is None
        with pytest.raises(px.InputError, match=f"{name} has no tolerance"):
            px.solve(WAVE, quick(name), rtol=1e-2)
        return
    assert_converged_to(first, VALUE)
    refined = px.solve(WAVE, METHODS[name](), atol=first.error / 4)
    assert_converged_to(refined, VALUE)
    assert refined.error <= first.error / 4


@pytest.mark.parametrize("name", [*METHODS, None])
def test_a_feature_that_no_method_lists_is_refused(name):
    plain = line().equation.process

    class WithJumps(type(plain)):
        @property
        def features(self):
            return {"poisson_jumps"}

    message = f"{name} cannot treat poisson jumps; no other" if name else "no method can treat all of: poisson_jumps"
    with pytest.raises(px.InputError, match=message):
        px.solve(line(process=WithJumps(**vars(plain))), name and quick(name))


class Quadrature(Method):
    """Enough for a standard Brownian motion on a line, with no driver."""

    name = "quadrature"
    supports = px.Supports(surface=False, driver_in_z=False, nonlinear_driver=False, general_process=False)

    def solve(self, request):
        problem, (nodes, weights) = request.problem, np.polynomial.hermite_e.hermegauss(8)
        values = [problem.terminal(problem.start + problem.horizon**0.5 * node) for node in nodes]
        return Outcome(Estimate(np.average(values, weights=weights)), Sensitivities(), 1)


def test_a_method_of_ones_own():
    solution = px.solve(line(start=3.0), Quadrature())
    assert (solution.method, solution.value, solution.error) == ("quadrature", pytest.approx(10), None)
    with pytest.raises(px.InputError, match="quadrature cannot treat an obstacle"):
        px.solve(line(obstacle=lambda t, x: x[0]), Quadrature())
