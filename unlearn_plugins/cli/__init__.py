"""The `unlearn` command."""

import io
import os
import sys
from collections.abc import Sequence

from unlearn_plugins.cli.parser import parse_arguments
from unlearn_plugins.utils.errors import UnlearnError

_INTERRUPTED = 130
_BROKEN_PIPE = 141  # What a shell reports for SIGPIPE.


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name or an answer may have letters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            arguments = parse_arguments(argv)
            arguments.handler(arguments)
        finally:
            print(end="", flush=True)  # A closed pipe must raise here, not at interpreter exit.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Exit flushes the buffer again.
        return _BROKEN_PIPE
    except (UnlearnError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
    return 0
