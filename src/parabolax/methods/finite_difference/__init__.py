"""Finite differences for up to three states: BDF2 on a graded mesh, with Richardson extrapolation."""
