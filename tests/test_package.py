import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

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


def test_imports_run_one_way():
    root, sorter = Path(jaxcd.__file__).parents[1], TopologicalSorter()
    paths = [*root.glob("jaxcd/**/*.py"), *root.glob("kernels/jaxcd_kernels/**/*.py")]
    names = {
        re.sub(r"^kernels\.|(\.__init__)?\.py$", "", ".".join(p.relative_to(root).parts)): p
        for p in paths
    }
    for name, path in names.items():
        tree = ast.parse(path.read_text("utf-8"))
        # These load their names on first use, and a result's methods call up to the reports.
        lazy = name in ("jaxcd", "jaxcd.bayes", "jaxcd.results")
        for node in tree.body if lazy else ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                parts = (f"{node.module}.{alias.name}" for alias in node.names)
                used = {part if part in names else node.module for part in parts}
                sorter.add(name, *used)
                if name.startswith("jaxcd_kernels"):
                    assert not {part.split(".")[0] for part in used} & {"jaxcd", "pandas"}
    assert len(list(sorter.static_order())) > len(names)
