"""Starts tests/worker.py in processes of its own."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import BIN, ROOT, compute_relative_difference, read_adapter_weights, read_records, read_results

from unlearn_plugins.storage.run_directory import RunDirectory

TIMEOUT = 900  # So that a hang fails. Offload compiles an optimizer first.


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def build_launch_command(config, *flags, port=None):
    file, address = ROOT / f"recipes/accelerate/{config}.yaml", ["--main_process_ip=127.0.0.1"]
    return [
        BIN / "accelerate",
        "launch",
        f"--config_file={file}",
        *address,
        f"--main_process_port={port or find_free_port()}",
        *flags,
    ]


def start_worker(harness, runs, command=(sys.executable,), fault=None, device="cpu"):
    """`fault` is injected into the last process, in the last run. `evaluate` and `revive` get no default settings."""
    task = harness.directory / f"task-{len(list(harness.directory.glob('task-*')))}.json"
    runs = [run if run[0] in ("evaluate", "revive") else harness.arguments(f"device={device}", *run) for run in runs]
    task.write_text(json.dumps({"runs": runs, "fault": fault}))
    environment = os.environ | {"DS_ACCELERATOR": device}
    command = [*command, Path(__file__).with_name("worker.py"), task]
    return subprocess.Popen(
        command, cwd=harness.directory, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def wait_for_exit(process):
    """Its exit code and output."""
    try:
        output, _ = process.communicate(timeout=TIMEOUT)
    finally:
        process.terminate()
    return process.returncode, output


def assert_same_run(actual, expected):
    assert actual.read_training()["losses"] == pytest.approx(expected.read_training()["losses"], rel=1e-4, abs=1e-4)
    assert compute_relative_difference(read_adapter_weights(actual), read_adapter_weights(expected)) < 2e-3
    # Rounding may tip one near-tie between two tokens.
    assert sum(a != b for a, b in zip(read_records(actual), read_records(expected), strict=True)) <= 1
    for name, estimate in read_results(expected)["metrics"].items():
        metric = read_results(actual)["metrics"][name]
        assert metric["n"] == estimate["n"]
        assert not metric["n"] or metric["value"] == pytest.approx(estimate["value"], abs=101 / metric["n"])


# Twelve examples in steps of 11 and 1: the first fills its slots unevenly, and the second leaves a process idle.
UNEVEN_BATCHES = ["lora.dropout=0", "train.batch_size=11", "train.micro_batch_size=4", "train.learning_rate=1e-3"]


def open_run(harness, name):
    return RunDirectory(harness.directory / name)
