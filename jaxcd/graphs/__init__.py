"""Graphs by name: models, knowledge, equivalence, and their text."""
