"""Speed and accuracy of jaxcd beside its peers. Run ``python -m benchmarks --help``."""
