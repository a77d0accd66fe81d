"""Searches of SALAD's second class, in which latents form a hierarchy of atomic covers."""
