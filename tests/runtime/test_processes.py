import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


def launch(*commands, **variables):
    """Run spread.py once for each list of arguments, all at once."""
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels")]),
        "JAX_PLATFORMS": "cpu",
        # Each process compiles much and runs little.
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        **variables,
    }
    program = [sys.executable, str(Path(__file__).with_name("spread.py"))]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    running = [subprocess.Popen([*program, *c], env=environment, **pipes) for c in commands]
    try:
        return [(*process.communicate(timeout=400), process.returncode) for process in running]
    finally:
        for process in running:
            process.kill()


def two_processes(*fault):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    return launch(["0", port, *fault], ["1", port, *fault])


def answer(outcome):
    assert outcome[2] == 0, outcome[1]
    return json.loads(outcome[0].splitlines()[-1])


@pytest.mark.slow
def test_devices_and_processes_share_the_work_and_agree():
    (alone,) = map(answer, launch([]))
    (four,) = map(answer, launch([], JAX_NUM_CPU_DEVICES="4"))
    pair = list(map(answer, two_processes()))
    for other in (four, *pair):
        np.testing.assert_allclose(other["scores"], alone["scores"], atol=1e-6, rtol=0)
        for key in ("edges", "exact", "observed", "together", "draws"):
            assert other[key] == alone[key], key
    assert alone["exact"] and four["devices"] == 4
    assert alone["fitted"] == four["fitted"] == 1000 and [p["fitted"] for p in pair] == [500, 500]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["dies", "differs"])
def test_a_fault_in_one_process_stops_the_other_without_an_answer(fault):
    for output, errors, status in two_processes(fault):
        assert status != 0 and "BIC" not in output
        assert fault == "dies" or "different data" in errors
