"""From a problem and a method to a solution."""
