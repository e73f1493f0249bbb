"""Functions from a graph to a graph that computes the same outputs."""
