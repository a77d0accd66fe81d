"""What the tests and the benchmarks share: candidate graphs, named ones, and a slow fitter."""
