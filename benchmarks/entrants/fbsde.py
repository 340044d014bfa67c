"""The 100-dimensional examples by deep-fbsde-nn's stepwise solver, with the recipe that its manual gives."""

import json
from typing import Literal

import cyclopts
import torch
from deep_fbsde_nn.equations import AllenCahnEquation, HJBEquation
from deep_fbsde_nn.solvers import SolverConfig, StepwiseSolver


def solve(name: Literal["hjb", "allen-cahn"], *, seed: int = 0) -> None:
    torch.manual_seed(seed)
    equation = (HJBEquation if name == "hjb" else AllenCahnEquation)(dimension=100, device=torch.device("cpu"))
    config = SolverConfig(batch_size=256, num_timesteps=20, learning_rate=5e-4, use_mlmc=False)
    solver = StepwiseSolver(equation, config, device="cpu")
    for iterations in 100, 300, 600, 2000:  # 3,000 in all
        solver.train(iterations)
        print(json.dumps({"value": solver.predict().item()}), flush=True)


cyclopts.run(solve)
