"""One problem of each kind that is hard for a mesh, against a closed form or a quadrature."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats
from small_problems import line

import parabolax as px
from parabolax.core.runtime import precision
from parabolax.methods.finite_difference.layout import Layout, Resolution
from parabolax.methods.finite_difference.refinement import MeshEstimator
from parabolax.methods.finite_difference.stepping import solve_all
from parabolax.methods.request import Request

NORMAL = stats.norm.cdf


def assert_solves(problem, value, atol):
    """The start's own bar must hold, without the part that it gains for the surface."""
    solution = px.solve(problem, px.FiniteDifference(), atol=atol)
    assert abs(solution.value - value) <= solution.error - solution.error_parts["surface"] <= atol
    return solution


@pytest.mark.parametrize("shift", [0.0, 0.13])
def test_a_kink_and_a_jump_converge_at_second_order(shift):
    problem = line(terminal=lambda x: (x[0] > 0.5 + shift) + jnp.maximum(-x[0], 0))
    with precision(double=True):
        layout = Layout.of(problem, Request.of(problem).partition, lambda size: 1e-10, rotates=False)
        levels = layout.plan(Resolution((128,), 128), is_probed=False).levels
        values = [solved.u[level.mesh.start] for level, solved in zip(levels, solve_all(levels), strict=True)]
    errors = np.subtract(values, NORMAL(-0.5 - shift) + (2 * np.pi) ** -0.5)
    assert errors[1:] / errors[:-1] == pytest.approx([4, 4], rel=0.1)


def test_a_narrow_window_far_downstream_of_a_bending_drift():
    problem = line(
        process=px.Diffusion(lambda t, x: 5 + 4 * jnp.cos(3 * t), 0.02), terminal=lambda x: abs(x[0] - 5.2) < 1e-3
    )
    ends = (5.2 + np.array([-1e-3, 1e-3]) - 5 - 4 * np.sin(3) / 3) / 0.02
    assert_solves(problem, np.diff(NORMAL(ends))[0], 1e-6)


def test_a_square_root_process_that_reaches_zero():
    """The price of a bond under Cox, Ingersoll and Ross."""
    kappa, theta, xi, rate = 0.5, 0.04, 0.6, 0.03
    process = px.Diffusion(lambda t, x: kappa * (theta - x), lambda t, x: xi * jnp.sqrt(jnp.maximum(x, 0)))
    problem = line(process=process, driver=lambda t, x, y, z: -x[0] * y, terminal=lambda x: 1.0, start=rate, horizon=5)
    root = (kappa**2 + 2 * xi**2) ** 0.5
    scale = (root + kappa) * np.expm1(5 * root) + 2 * root
    slope, level = 2 * np.expm1(5 * root) / scale, 2 * root * np.exp((kappa + root) * 2.5) / scale
    solution = assert_solves(problem, value := level ** (2 * kappa * theta / xi**2) * np.exp(-slope * rate), 1e-6)
    assert solution.gradient == pytest.approx([-slope * value], abs=solution.gradient_error[0])


def test_a_diffusion_that_jumps():
    """From the jump, a path ends on the side of the smaller noise three times in four."""
    problem = line(process=px.Diffusion(0, lambda t, x: jnp.where(x[0] > 0, 3.0, 1.0)), terminal=lambda x: abs(x[0]))
    assert_solves(problem, (3 / 4 + 3 * 1 / 4) * (2 / np.pi) ** 0.5, 1e-6)


def test_a_better_target_ten_standard_deviations_away():
    def terminal(xp, x):
        return 1 - 7 * xp.exp(-2 * (x - 3) ** 2)

    problem = line(
        process=px.Diffusion(0, 0.3), driver=lambda t, x, y, z: -z @ z / 0.18, terminal=lambda x: terminal(jnp, x[0])
    )
    x = np.linspace(-3, 6, 9001)
    mean = integrate.trapezoid(np.exp(-terminal(np, x) / 0.09) * stats.norm.pdf(x, scale=0.3), x)
    assert assert_solves(problem, -0.09 * np.log(mean), 3e-3).value < 0


def test_two_exercise_boundaries_at_jumps_of_the_obstacle():
    """The chance that a Brownian motion leaves an interval, by its Fourier series."""
    problem = line(terminal=lambda x: abs(x[0]) >= 1.7, obstacle=lambda t, x: abs(x[0]) >= 1.7)
    odd = np.arange(1, 20, 2)
    chance = 1 - np.sum(4 / np.pi * (-1.0) ** (odd // 2) / odd * np.exp(-((odd * np.pi / 1.7) ** 2) / 8))
    dates, probabilities = assert_solves(problem, chance, 1e-5).exercise_probabilities()
    assert (dates[0], dates[-1], probabilities.sum()) == (0, 1, pytest.approx(chance, abs=0.005))


def test_a_state_with_no_noise():
    """The integral of a Brownian motion is normal, with variance 1/3."""
    process = px.Diffusion(lambda t, x: jnp.array([x[1], 0]), np.array([[0.0], [1.0]]))
    assert_solves(line(process=process, start=np.zeros(2), terminal=lambda x: abs(x[0])), (2 / 3 / np.pi) ** 0.5, 1e-3)


def test_a_stiff_source_does_not_loosen_the_default_tolerance():
    solution = px.solve(line(driver=lambda t, x, y, z: 1e5 * (jnp.cos(x[0]) - y), terminal=lambda x: 0.0))
    assert abs(solution.value - 1 / (1 + 5e-6)) <= solution.error <= 1e-3


@pytest.mark.parametrize(("start", "noise"), [(0, 1e-15), (1e9, 1)])
def test_noise_that_is_tiny_in_the_users_units(start, noise):
    problem = line(process=px.Diffusion(0, noise), terminal=lambda x: jnp.maximum(x[0] - start, 0), start=start)
    assert_solves(problem, noise / (2 * np.pi) ** 0.5, 1e-4 * noise)


def test_a_mesh_that_would_not_fit_ends_with_the_error_reached(monkeypatch):
    monkeypatch.setattr(MeshEstimator, "most_nodes", 5000)
    with pytest.warns(px.ToleranceWarning, match="discretisation"):
        solution = px.solve(
            line(start=np.zeros(2), terminal=lambda x: jnp.cos(x.sum())), px.FiniteDifference(), atol=1e-9
        )
    assert not solution.converged
    assert abs(solution.value - np.exp(-1)) < solution.error < 0.01


def test_a_solution_that_blows_up_has_no_value():
    problem = line(driver=lambda t, x, y, z: y**2, terminal=lambda x: 1 + 0 * x[0], horizon=1.1)
    with pytest.raises(px.SolverError, match="may blow up"):
        px.solve(problem, px.FiniteDifference())
