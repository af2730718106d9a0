"""The spin count that libgomp uses in a process which imports the package."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

LIBGOMP = next(Path(find_spec("torch").origin).parent.glob("lib/libgomp*"), None)


@pytest.mark.skipif(not LIBGOMP, reason="this build of torch has another OpenMP runtime")
@pytest.mark.parametrize(
    ("variables", "expected"), [({}, 3000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)]
)
def test_spinning_is_limited_unless_the_user_sets_it(variables, expected):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    result = subprocess.run(
        [sys.executable, "-c", f"import unlearn_plugins, ctypes; ctypes.CDLL({str(LIBGOMP)!r})"],
        env=environment | variables | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
    )
    assert f"GOMP_SPINCOUNT = '{expected}'" in result.stderr
