"""The call curve by DeepXDE on PyTorch: three layers of 32 on spots up to 3, with Adam and then L-BFGS."""

import json
import os
from typing import Any

import cyclopts
import numpy as np
from curve import RATE, SPOTS, VOLATILITY

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

_FAR = 3.0


def residual(x: Any, u: Any) -> Any:
    """The second coordinate is the time left."""
    spot, slope, bend = x[:, :1], dde.grad.jacobian(u, x, j=0), dde.grad.hessian(u, x, i=0, j=0)
    return dde.grad.jacobian(u, x, j=1) - (VOLATILITY * spot) ** 2 * bend / 2 - RATE * (spot * slope - u)


def intrinsic(x: np.ndarray) -> np.ndarray:
    return np.maximum(x[:, :1] - np.exp(-RATE * x[:, 1:]), 0)


def solve(*, seed: int = 0) -> None:
    dde.config.set_random_seed(seed)
    domain = dde.geometry.GeometryXTime(dde.geometry.Interval(0, _FAR), dde.geometry.TimeDomain(0, 1))
    conditions = [kind(domain, intrinsic, lambda _, on: on) for kind in (dde.icbc.DirichletBC, dde.icbc.IC)]
    data = dde.data.TimePDE(domain, residual, conditions, num_domain=2000, num_boundary=100, num_initial=400)
    model = dde.Model(data, dde.nn.FNN([2, 32, 32, 32, 1], "tanh", "Glorot normal"))

    def train(iterations: int) -> None:
        model.train(iterations=iterations, verbose=0)
        print(json.dumps({"value": model.predict(np.column_stack([SPOTS, 0 * SPOTS + 1]))[:, 0].tolist()}), flush=True)

    model.compile("adam", lr=2e-3, verbose=0)
    for iterations in 500, 1500:
        train(iterations)
    for iterations in 1000, 3000:
        dde.optimizers.set_LBFGS_options(maxiter=iterations)
        model.compile("L-BFGS", verbose=0)
        train(iterations)


cyclopts.run(solve)
