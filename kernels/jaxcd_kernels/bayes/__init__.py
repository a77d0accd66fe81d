"""The blocks of the NPN-DAG-HS sampler, as pure functions of one chain."""
