"""Inference for one fitted graph, beyond what a complete Gaussian sample needs."""
