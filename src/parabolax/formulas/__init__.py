"""The formulas of problem files and payoffs."""
