"""The conformance kit. Subclass `Conformance` in a test file, and set its `method`."""

import pytest

pytest.register_assert_rewrite("unlearn_plugins.testing.conformance")

from unlearn_plugins.testing.conformance import Conformance  # noqa: E402

__all__ = ["Conformance"]
