"""BDF2 from the horizon back to the start. Problems of one shape go as a batch, and none affects another's result."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from parabolax.methods.finite_difference.discretisation import Discretisation
from parabolax.methods.finite_difference.implicit_step import Step, take, tangent
from parabolax.methods.finite_difference.mesh import Field
from parabolax.methods.finite_difference.operator import Fields, Operator

_BATCH_NODES = 16_384  # so that a batch stays in the cache
_BLOCK_NODES = 2**15  # times nodes, for which one member's obstacle is read at once
_MOST_RATIO = 3.5  # of a step to the one before; after a larger one, BDF2 starts again with implicit Euler


class Solved(NamedTuple):
    """At t = 0. A history has an array for each period, with a row for each end of a step, from the latest."""

    u: Field
    tangents: list[Field]
    premium: Field | None  # what exercise would gain, if it is possible at all times
    history: list[Float[np.ndarray, "times ..."]]
    exercised: list[Float[np.ndarray, "times ..."]]  # the share of each node's cell


def solve_all(problems: Sequence[Discretisation]) -> list[Solved]:
    """A solve that fails gives values that are not finite."""
    groups, found = defaultdict(list), {}
    for each in problems:
        groups[each.shape].append(each)
    with np.errstate(all="ignore"):
        for group in groups.values():
            size = max(_BATCH_NODES // math.prod(group[0].mesh.shape), 1)
            for batch in (group[k : k + size] for k in range(0, len(group), size)):
                results = _solve(batch)
                if len(batch) > 1 and not all(np.isfinite([each.u, *each.tangents]).all() for each in results):
                    results = [_solve([each])[0] for each in batch]  # a NaN passes along a joined system
                found |= zip(batch, results, strict=True)
    return [found[each] for each in problems]


class _State(NamedTuple):
    u: Fields
    tangents: list[Fields]
    exercised: Any
    obstacle: Fields | None


def _solve(batch: list[Discretisation]) -> list[Solved]:
    first, histories, policies = batch[0], [], []
    u = _stack([each.terminal for each in batch])
    now = _State(u, [np.zeros(u.shape)] * first.tangents, None, None)
    for period in range(len(first.counts)):
        kept = []
        for now in _period(batch, period, now):  # noqa: B020
            kept += [(now.u, now.exercised)] * first.keeps_history
        if kept:
            histories.append(np.stack([u for u, _ in kept], 1))
            policies.append(np.stack([exercised for _, exercised in kept], 1, dtype=np.float16))
    found = (
        now.u,
        now.tangents,
        None if now.obstacle is None else np.where(now.exercised, 0, now.obstacle - now.u),
        histories,
        policies,
    )
    return [Solved(*jax.tree.map(itemgetter(k), found)) for k in range(len(batch))]


def _period(batch: list[Discretisation], period: int, end: _State) -> Iterator[_State]:
    """The state just before the period's later edge, and after each step back from there."""
    first, count, u = batch[0], batch[0].counts[period], end.u
    times = np.array([each.periods.data_times(period, count) for each in batch])
    lengths = np.diff([each.periods.elapsed(period, count) for each in batch]).T.reshape(count, -1, *[1] * (u.ndim - 1))
    obstacles = _obstacles(batch, times) if first.problem.continuous else repeat(None)
    obstacle, ended = next(obstacles), np.zeros(u.shape)
    if period and obstacle is not None:  # the horizon's own event is part of the terminal values
        u, ended = np.maximum(u, obstacle), obstacle > u
    elif period and first.periods.is_event[period]:
        u, ended = _stack([each.exercise(each.periods.edges[period], u[k, None]) for k, each in enumerate(batch)])
    now = earlier = [u, *((1 - ended) * each for each in end.tangents)]
    yield _State(u, now[1:], ended, obstacle)

    exercised, generators = np.zeros(u.shape, bool), _generators(batch, period, times[:, 1:])
    watched = first.interior if u.ndim > 2 else ()  # a solve in another box must then iterate just as often
    for n, obstacle, (generator, *derivatives) in zip(range(count), obstacles, generators, strict=False):
        ratio = _ratio(first.periods.power, n)
        length, weight = lengths[n] * ((1 + ratio) / (1 + 2 * ratio)), ratio**2 / (1 + 2 * ratio)
        right, *rights = (new + weight * (new - old) for new, old in zip(now, earlier, strict=True))
        linearise = partial(first.linearise, generator, times[0, n + 1], length)
        step = Step(linearise, first.problem.equation.linear, length, right, obstacle, watched)
        u, exercised, *_ = stepped = take(step, u, u + ratio * (u - earlier[0]), exercised)
        tangents = zip(derivatives, rights, now[1:], strict=True)
        earlier = now
        now = [u, *(tangent(stepped, length, right + length * each.apply(u), old) for each, right, old in tangents)]
        yield _State(u, now[1:], exercised, obstacle)


def _ratio(power: float, n: int) -> float:
    """Of step n to the one before, or zero for a step of implicit Euler."""
    ratio = ((n + 1) ** power - n**power) / (n**power - (n - 1) ** power) if n else 0.0
    return ratio if ratio < _MOST_RATIO else 0.0


def _generators(
    batch: list[Discretisation], period: int, times: Float[np.ndarray, "batch times"]
) -> Iterator[list[Operator]]:
    for now in times.T:
        generators = _stack([each.generators(period, t) for each, t in zip(batch, now, strict=True)])
        yield from [generators] if batch[0].data.varies else repeat(generators)


def _obstacles(batch: list[Discretisation], times: Float[np.ndarray, "batch times"]) -> Iterator[Fields]:
    block = max(_BLOCK_NODES // math.prod(batch[0].mesh.shape), 1)
    for first in range(0, times.shape[1], block):
        yield from np.stack([each.obstacle(t[first : first + block]) for each, t in zip(batch, times, strict=True)], 1)


def _stack(members: list[Any]) -> Any:
    """Trees of arrays, joined along the batch's axis."""
    return members[0] if len(members) == 1 else jax.tree.map(lambda *arrays: np.concatenate(arrays), *members)
