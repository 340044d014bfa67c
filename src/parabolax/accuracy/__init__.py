"""From a fit to a value with an error bar: the correction, its errors, and refinement to a tolerance."""
