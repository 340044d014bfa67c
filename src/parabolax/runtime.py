"""How work is run: its precision, its random numbers, its threads and its limit."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")
AnyArray = jax.Array | np.ndarray  # built on the host, used on the device

_tracing = ContextVar("tracing", default=False)  # only the outermost kernel may have compiler options
_BLOCK = 256
_MAX_THREADS = 8  # Python issues every kernel, and more threads than this only queue for the interpreter


@dataclass(frozen=True)
class Seed:
    """A random stream named by its purpose, so that no result depends on the order of the work."""

    path: tuple[int, ...]

    def __truediv__(self, part: int | str) -> "Seed":
        return Seed((*self.path, part if isinstance(part, int) else int.from_bytes(part.encode())))

    def _sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.path[0], spawn_key=self.path[1:])

    def key(self) -> np.ndarray:
        """The data of a JAX key."""
        return self._sequence().generate_state(2)

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self._sequence())


def precision(double: bool) -> Any:
    """A context for JAX's arithmetic. It holds for one thread only, and sets nothing globally."""
    return jax.enable_x64(double)


def on_device(tree: Any) -> Any:
    """`tree` with its arrays where the kernels run, in the current precision."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    # Copies, because JAX remembers a NumPy array in the precision it first saw.
    with np.errstate(over="ignore"):
        return jax.device_put(jax.tree.map(lambda leaf: np.array(leaf, dtype), tree))


def stack(trees: Sequence[Any]) -> Any:
    """One tree, whose arrays have a row from each of these."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


def parallel(function: Callable[..., T], *arguments: Iterable) -> list[T]:
    """`map` on all cores. Batches are small enough to stay in cache, so XLA does little to spread one."""
    double = is_double()

    def call(*item: Any) -> T:
        with precision(double):
            return jax.block_until_ready(function(*item))

    return list(_threads.map(call, *arguments))


def is_double() -> bool:
    return jax.dtypes.canonicalize_dtype(float) == np.float64


def kernel(function: Callable[..., T], *, patient: bool = False, **options: Any) -> Callable[..., T]:
    """`jax.jit` with full-precision matrix products: a GPU's default ones are too coarse for an error bar.

    It compiles in haste unless `patient`, which suits a loop that runs for much longer than it compiles.
    """

    def exact(*arguments: Any, **keywords: Any) -> T:
        outside = _tracing.set(True)
        try:
            with jax.default_matmul_precision("highest"):
                return function(*arguments, **keywords)
        finally:
            _tracing.reset(outside)

    @cache
    def jitted(inner: bool) -> Callable[..., T]:
        return jax.jit(exact, compiler_options=None if inner or patient else _hasty_options(), **options)

    exact.__name__ = function.__name__
    return wraps(function)(lambda *arguments, **keywords: jitted(_tracing.get())(*arguments, **keywords))


def _hasty_options() -> dict[str, Any]:
    """They cut compilation by half or more. XLA refuses one that it does not know, so newer versions get none."""
    if jax.default_backend() != "cpu" or jax.__version_info__ >= (0, 13):
        return {}
    options = {
        "xla_backend_optimization_level": 1,
        "xla_cpu_parallel_codegen_split_count": 1,
        "xla_cpu_prefer_vector_width": 512,
    }
    return options | ({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {})


def in_blocks(function: Callable[[jax.Array], T], points: jax.Array) -> T:
    """A function of a batch. A CPU takes a few points at a time, so that what lies between stays in its cache."""
    if jax.default_backend() != "cpu" or len(points) <= _BLOCK or len(points) % _BLOCK:
        return function(points)
    found = jax.lax.map(function, points.reshape(-1, _BLOCK, *points.shape[1:]))
    return jax.tree.map(lambda array: array.reshape(len(points), *array.shape[2:]), found)


@kernel
def plus_times(base: T, factor: float, change: T) -> T:
    """base + factor * change, for arrays or trees of them."""
    return jax.tree.map(lambda base, change: base + factor * change, base, change)


@dataclass
class Budget:
    """The work limit. Work is counted, not timed, so the default limit falls at the same place in every run."""

    work: float
    seconds: float | None = None
    spent: float = 0.0
    started: float = field(default_factory=time.perf_counter)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    @property
    def left(self) -> float:
        """The work that can still be done; under a time limit, at the pace so far."""
        if self.seconds is None:
            return self.work - self.spent
        return (self.seconds - self.elapsed) * self.spent / self.elapsed


_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_cores = int(os.environ.get("PARABOLAX_THREADS") or _cores)
_threads = ThreadPoolExecutor(min(_cores, _MAX_THREADS), "parabolax")
