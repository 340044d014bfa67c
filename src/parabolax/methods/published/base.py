"""What the published methods share: a fixed grid and budget, and a value with no error bar."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from parabolax.core.errors import Diverged, InputError, SolverError
from parabolax.methods.base import Method, Outcome
from parabolax.methods.request import Request

TrainingProgress = Callable[[float], None]  # it takes the share of the training that is done


@dataclass(frozen=True)
class PublishedMethod(Method):
    default_steps: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.supports.tolerance:
            raise InputError(f"{self.name} has no error bar, and so cannot claim a tolerance in its Supports")

    @abstractmethod
    def solve_with_steps(self, request: Request, steps: int, progress: TrainingProgress) -> Outcome: ...

    def solve(self, request: Request) -> Outcome:
        def progress(done: float) -> None:
            if request.budget.seconds is not None and request.budget.elapsed > request.budget.seconds:
                raise SolverError(f"{self.name} was {done:.0%} done at the time limit, and has no value until it ends")
            request.progress(f"training {self.name}", done)

        steps = self.steps or self.default_steps
        try:
            return self.solve_with_steps(request, steps, progress)
        except Diverged as failure:
            why = "it does not converge" if failure.what == "loss" else failure
            raise SolverError(f"{self.name} diverged on {steps} steps: {why}; backward may do better") from None
