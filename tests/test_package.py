import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import jaxcd


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_every_public_name_resolves_to_itself():
    for name in jaxcd.__all__:
        assert getattr(jaxcd, name).__name__.split(".")[-1] == name


def test_importing_sets_no_option_and_makes_no_array():
    python(
        "import sys, jax; before = dict(jax.config.values)\n"
        "import jaxcd.kernels\n"
        "assert not {'pandas', 'networkx'} & set(sys.modules)\n"
        "from jaxcd import *\n"
        "assert before.items() <= jax.config.values.items() and not jax.live_arrays()"
    )


def test_the_parser_needs_no_jax():
    assert python("import sys, jaxcd.cli; print('jax' in sys.modules)").stdout == "False\n"


# From the top down. Each imports only from those after it.
LAYERS = """cli relaxation reports plot io bayes simulate metrics searches sem results likelihood
statistics data datasets kernels runtime graphs errors""".split()  # noqa: SIM905
KERNEL_LAYERS = ["bayes", "sem", "dag", "optimise", "linalg"]
ROOT = Path(__file__).parents[1]


def modules(folder):
    for path in ROOT.glob(f"{folder}/**/*.py"):
        name = ".".join(path.relative_to(ROOT).parts)
        yield re.sub(r"^kernels\.|(\.__init__)?\.py$", "", name), ast.parse(path.read_text("utf-8"))


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize(("folder", "layers"), [("jaxcd", LAYERS), ("kernels", KERNEL_LAYERS)])
def test_imports_run_down_the_layers(folder, layers):
    trees, sorter = dict(modules(folder)), TopologicalSorter()
    for name, tree in trees.items():
        package, _, layer = ".".join(name.split(".")[:2]).partition(".")
        if layer in ("", "__main__"):
            continue
        # A result's methods call up to the files and the reports.
        for used in imported(tree.body if layer == "results" else ast.walk(tree)):
            top, *rest = used.split(".")
            assert folder == "jaxcd" or top not in ("jaxcd", "pandas", "networkx"), name
            if top == package and rest and rest[0] != "__version__":
                assert layers.index(rest[0]) >= layers.index(layer), f"{name} imports {used}"
                sorter.add(name, used if used in trees else used.rpartition(".")[0])
    sorter.prepare()


def test_only_the_runtime_knows_of_devices_and_threads():
    signs = r"threading|concurrent\.futures|on_cpu|jax\.(local_)?devices|device_put|\.platform\b"
    for name, tree in modules("jaxcd"):
        assert name.startswith("jaxcd.runtime") or not re.search(signs, ast.unparse(tree)), name


def test_no_module_name_repeats_and_the_tests_leave_the_benchmarks_alone():
    paths = [*ROOT.glob("jaxcd/**/[!_]*.py"), *ROOT.glob("kernels/**/[!_]*.py")]
    assert len({path.name for path in paths}) == len(paths)
    for name, tree in modules("tests"):
        assert not any(used.startswith("benchmarks") for used in imported(ast.walk(tree))), name
