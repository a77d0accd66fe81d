"""Graphs as arrays, and their likelihood in closed form."""
