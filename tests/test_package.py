import subprocess
import sys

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
