"""Devices, threads, processes, compilation, and what each piece of work costs."""
