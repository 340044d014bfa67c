"""The choice of the default method."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from closed_forms import MODEL
from significance import assert_converged_to
from small_problems import WAVE, line

import parabolax as px
from parabolax.finance.trade import Trade
from parabolax.methods.catalogue import choose
from parabolax.methods.request import Request

HEAVY = {"driver": lambda t, x, y, z: t - y, "terminal": lambda x: jnp.exp(6 * x[0] - 18)}
HESTON = px.Heston(spot=100, rate=0.03, v0=0.04, kappa=1, theta=0.09, xi=1, rho=-0.7)
CALL = px.Option("call", strike=100, maturity=1)
BEST = replace(CALL, on="max")


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({}, "backward"),
        (HEAVY, "sobol"),
        (HEAVY | {"driver": lambda t, x, y, z: jnp.sin(y)}, "backward"),
        (HEAVY | {"driver": lambda t, x, y, z: z[0]}, "backward"),
        (HEAVY | {"obstacle": lambda t, x: x[0]}, "backward"),
        (HEAVY | {"process": px.Diffusion(lambda t, x: jnp.sin(x))}, "backward"),
    ],
    ids=["plain", "heavy tail", "nonlinear driver", "driver in z", "obstacle", "general process"],
)
def test_the_default_for_an_equation(changes, name):
    assert choose(Request.of(line(start=np.zeros(4), **changes))).name == name
    assert choose(Request.of(line(start=np.zeros(3), **changes))).name == "finite-difference"


@pytest.mark.parametrize(
    ("option", "model", "name"),
    [
        (CALL, MODEL, "finite-difference"),
        (CALL, HESTON, "finite-difference"),
        (BEST, replace(MODEL, assets=2), "sobol"),
        (BEST, replace(MODEL, assets=2, borrow_rate=0.2), "finite-difference"),
        (BEST, replace(MODEL, assets=4, borrow_rate=0.2), "backward"),
        (replace(BEST, exercise="american"), replace(MODEL, assets=3), "finite-difference"),
        (replace(BEST, exercise="bermudan", dates=500), replace(MODEL, assets=3), "backward"),
        (replace(BEST, exercise="american"), replace(MODEL, assets=4), "backward"),
    ],
)
def test_the_default_for_a_price(option, model, name):
    assert choose(replace(Request.of(Trade(option, model).problem), start_only=True)).name == name


def test_paths_too_long_for_a_sobol_sequence_go_to_backward():
    problem = line(driver=lambda t, x, y, z: -y, start=np.zeros(1000))
    assert choose(replace(Request.of(problem), start_only=True)).name == "backward"


@pytest.mark.usefixtures("rough_derivatives")
def test_solve_and_price_use_the_default():
    assert px.solve(WAVE, atol=1).method == choose(Request.of(WAVE)).name
    assert px.price(BEST, replace(MODEL, assets=2), atol=1, greeks=False).method == "sobol"


@pytest.mark.usefixtures("rough_derivatives")
def test_a_default_that_fails_hands_over_to_the_next():
    """The terminal function ends on a slanting line six standard deviations out, across a corner of the mesh."""
    problem = line(start=np.zeros(2), terminal=lambda x: jnp.sqrt(8.5 + x.sum()) ** 2)
    with pytest.raises(px.SolverError, match="finite-difference does not converge"):
        px.solve(problem, px.FiniteDifference())
    solution = px.solve(problem, rtol=1e-2)
    assert solution.method != "finite-difference"
    assert_converged_to(solution, 8.5)
