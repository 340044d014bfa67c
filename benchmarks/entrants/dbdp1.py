"""DBDP1 on the bounded problem with a given seed: 120 steps, 3,000 iterations at the last date and 100 at the rest."""

import sys

import parabolax as px
from parabolax.studies.paper import Example

problem = Example("bounded", 10).problem()
scheme = px.DBDP1(120, first=px.Schedule(3000, 1e-2, patience=60), later=px.Schedule(100, 2e-3, patience=2))
value = px.solve(problem, scheme, seed=int(sys.argv[1])).value
print(f"{value:.6f}, off by {abs(value / problem.exact_value() - 1):.2%}")
