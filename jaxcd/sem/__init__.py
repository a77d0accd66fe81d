"""Structural equation models: ``fit``, ``score``, and the inference behind them."""
