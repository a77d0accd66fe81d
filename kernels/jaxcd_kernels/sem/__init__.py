"""Fits, dimensions and bounds for graphs with latents."""
