"""The command line. The work is in ``commands``, which is slow to import."""

import gc
import sys
from collections.abc import Sequence

from jaxcd.cli.options import parser
from jaxcd.errors import DataError
from jaxcd.runtime import interrupts


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status: 2 for bad input."""
    options = parser().parse_args(arguments)
    try:
        # The imports leave many lasting objects, and collections that visit them cost 0.4 s.
        with interrupts.deferred():
            gc.disable()
            from jaxcd.cli import commands

            gc.freeze()
            gc.enable()
        commands.run(options)
    except DataError as error:
        print(f"jaxcd: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        return 141
    except OSError as error:
        print(f"jaxcd: {error.filename or 'output'}: {error.strerror or error}.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
