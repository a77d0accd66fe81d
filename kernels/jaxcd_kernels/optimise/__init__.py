"""Optimisers for many problems at once."""
