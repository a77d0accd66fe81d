"""Batching: from arrays of candidate graphs, through the kernels, to arrays of fits."""
