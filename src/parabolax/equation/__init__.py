"""The mathematics: a problem, the process that drives it, and the checks on a user's functions."""
