"""The tuned gradient flow, which gives a whole surface. docs/surfaces.md describes it."""

from parabolax.methods.method import RegionMethod, Supports


class Flow(RegionMethod):
    """By default it chooses its steps."""

    name = "flow"
    supports = Supports(obstacle=True, tolerance=True, many_dimensions=False)
