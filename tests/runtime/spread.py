"""One job that uses every kind of parallel work, as a program: spread.py [RANK PORT [FAULT]]."""

import json
import os
import sys

import jax
import numpy as np


def main(rank=None, port=None, fault=None):
    if rank is not None:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            2,
            int(rank),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=10,
            shutdown_timeout_seconds=10,
        )
    import jaxcd
    from jaxcd.likelihood import routes
    from jaxcd_kernels.sem.many_graphs import Evaluated
    from testbed import candidates

    optimise, fitted, used = routes._with_latents, [], set()

    def counted(problem, layout, parents, *rest):
        fitted.append(len(parents))
        return optimise(problem, layout, parents, *rest)

    def fetched(tree, fetch=jax.device_get):
        if fault == "dies" and rank == "1":
            os._exit(1)
        if isinstance(tree, Evaluated):
            shards = tree.deviance.addressable_shards
            used.update(shard.device.id for shard in shards if np.isfinite(shard.data).any())
        return fetch(tree)

    routes._with_latents, jax.device_get = counted, fetched
    data = jaxcd.datasets.load("holzinger")
    if fault:
        print(jaxcd.search(data[: -1 if fault == "differs" and rank == "1" else None]))
    found = {"scores": jaxcd.score(data, candidates.one_factor(1000, 9, 3, 0)).bic.tolist()}
    found |= {"fitted": sum(fitted), "devices": len(used)}
    result = jaxcd.search(data, method="exact", time_limit=1000, bootstrap=4)
    found |= {"edges": result.graph.edges, "exact": result.exact}
    found["together"] = result.stability.together.tolist()
    found["observed"] = jaxcd.search(data, model="observed").bic
    found["draws"] = jaxcd.sample(data.iloc[:60, :4], chains=2, draws=50).traces()["num_edges"]
    print(json.dumps(found, default=np.ndarray.tolist))


if __name__ == "__main__":
    main(*sys.argv[1:])
