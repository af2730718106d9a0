"""The experiment trackers that `train.report_to` names."""

import os
from pathlib import Path

from transformers.integrations import INTEGRATION_TO_CALLBACK, get_available_reporting_integrations

from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error

_USER_LOG_DIRECTORY = os.environ.get("TENSORBOARD_LOGGING_DIR")  # Read once, as each run of a sweep sets its own.


def validate_trackers(names: list[str]) -> None:
    """Validate `names` early: the trainer would reject one only after the base model has been evaluated."""
    for name in names:
        if name not in INTEGRATION_TO_CALLBACK:
            raise make_unknown_name_error("tracker", name, INTEGRATION_TO_CALLBACK)
        if name not in get_available_reporting_integrations():
            raise UnlearnError(f"train.report_to names {name}, which is not installed or not set up.")


def set_up_trackers(names: list[str], log_directory: Path) -> None:
    if "tensorboard" in names:  # The default is in the checkpoint directory, which is deleted when the run ends.
        os.environ["TENSORBOARD_LOGGING_DIR"] = _USER_LOG_DIRECTORY or str(log_directory)
