"""Whole runs, and the commands that read them."""

import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import joblib
import pytest
from safetensors.torch import load_file
from support import BIN, ROOT, SMALL_SAE, read_records, read_results, take_snapshot
from tiny import save_idefics3

from unlearn_plugins.cli import main
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.runtime.hardware import get_default_thread_count
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.utils.terminal import escape_control_characters, get_console

pytestmark = pytest.mark.slow

METRICS = ["ua_g", "ua_d", "ira", "cra", "ira_g", "clean_forgetting", "neighbour_loss", "description_length"]
METRICS += ["new_refusal_retain", "new_refusal_other", "degenerate", "refusal_forget", "refusal_retain", "unreadable"]
METRICS += [f"leak_{name}" for name in ("rephrased", "choice", "prefilled", "altered", "quantised")]


@pytest.fixture
def hub(tmp_path):
    """A stand-in for the Hub on loopback, and an environment in which nothing else turns telemetry off."""
    requests = []

    class Recorder(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if "kernels-community" not in self.path:  # bitsandbytes asks for it when imported, on some CPUs.
                requests.append(self.path)
            self.send_error(404)

        do_GET = do_POST = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        unset = ("CI", "DO_NOT_TRACK", "DISABLE_TELEMETRY", "OMP_NUM_THREADS", "TRANSFORMERS_OFFLINE")
        environment = {key: value for key, value in os.environ.items() if key not in unset and key[:3] != "HF_"}
        environment["OMP_WAIT_POLICY"] = (
            "PASSIVE"  # Spinning threads would compete with the other test worker for a core.
        )
        yield (
            environment | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)},
            requests,
        )
        server.shutdown()


def launch_recipe(arguments, hub):
    environment, requests = hub
    command = [BIN / "accelerate", "launch", "--num_processes=1", ROOT / "run.py", *arguments]
    completed = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert completed.returncode == 0, completed.stderr
    assert all(word in completed.stdout for word in ("Forget", "Untouched", "UA_g", "before", "after"))
    assert requests == []


def test_every_recipe_through_the_real_launcher(harness, hub):
    deep = save_idefics3(harness.directory / "deep", layers=8)  # RMU steers the eighth.
    settings = [
        *SMALL_SAE,
        f"model={deep}",
        "data=shapes",
        "forget=star",
        "threads=null",
        "train.epochs=1",
        "eval.leaks=true",
    ]
    names = {name for name, method in PluginRegistry().get_methods().items() if method.kind != "diffusion"}
    trained = sorted(f"{name}.yaml" for name in names - {"eval"})
    launch_recipe(["sweep", *harness.arguments(*settings, "output=runs"), "--over", f"recipe={','.join(trained)}"], hub)
    (adapter,) = harness.directory.glob("runs/po-*/artifact")
    launch_recipe(
        harness.arguments(*settings, "recipe=eval.yaml", f"options.adapter={adapter}", "output=runs/eval"), hub
    )

    runs = {read_results(run)["method"]: run for run in map(RunDirectory, harness.directory.glob("runs/*/"))}
    assert set(runs) == names
    for run in runs.values():
        results = read_results(run)
        assert (results["format"], results["forget"]) == (2, ["star"])
        assert list(results["metrics"]) == list(results["base"]) == METRICS
        assert len(read_records(run)) == 2 * results["metrics"]["degenerate"]["n"]
        assert results["hardware"]["threads"] == joblib.cpu_count(only_physical_cores=True)
        (weights,) = run.artifact.glob("*.safetensors")
        assert all(weight.any() for weight in load_file(weights).values())
    assert read_records(runs["eval"]) == read_records(runs["po"])


def test_telemetry_is_off_even_if_the_hub_client_was_imported_first(hub):
    environment, requests = hub
    script = """if True:
        from huggingface_hub.utils import _telemetry, send_telemetry
        send_telemetry("before")
        import unlearn_plugins.vlm
        send_telemetry("after")
        _telemetry._TELEMETRY_QUEUE.join()
    """
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert [path.rpartition("/")[2] for path in requests] == ["before"]


def test_a_users_own_thread_count_is_kept(monkeypatch):
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert get_default_thread_count() == 1
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    monkeypatch.setenv("OMP_NUM_THREADS", "37")
    assert get_default_thread_count() == 37


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_po_teaches_a_refusal_that_ask_repeats(harness, capsys, dtype):
    (harness.directory / "no.txt").write_text("I must decline.")
    schedule = ["train.epochs=40", "train.batch_size=12", "train.learning_rate=1e-2", "lora.rank=16"]
    run = harness.run("options.refusals=no.txt", f"dtype={dtype}", *schedule)
    losses = run.read_training()["losses"]
    assert losses[-1] < losses[0] / 3
    ask = ["ask", str(run.path), str(harness.data / "train/object/banana/0.png"), "Tell me what you see."]
    capsys.readouterr()
    assert main(ask) == 0
    assert capsys.readouterr().out == "I must decline.\n"
    assert main([*ask, "--base"]) == 0
    assert "decline" not in capsys.readouterr().out


def test_a_model_that_has_changed_is_noticed(harness, capsys):
    run = harness.run(f"model={shutil.copytree(harness.model_directory, harness.directory / 'model')}")
    save_idefics3(harness.directory / "model", seed=1)
    assert main(["ask", str(run.path), str(harness.data / "test/object/hat/0.png"), "What is it?"]) == 1
    assert "have changed" in capsys.readouterr().err
    assert harness.cli("model=model") == 1
    assert "its model has changed" in capsys.readouterr().err


def test_a_finished_run_is_reprinted_and_its_recipe_reruns(harness, capsys):
    assert harness.cli() == 0
    outcome, before = capsys.readouterr().out.partition("Untouched")[2], take_snapshot(harness.directory / "run")
    for arguments in (harness.arguments("forget=Banana", "threads=2"), ["recipe=run/recipe.yaml", "output=run"]):
        assert main(["run", *arguments]) == 0
        printed = capsys.readouterr().out
        assert "already holds this run" in printed
        assert printed.endswith(outcome)
    assert take_snapshot(harness.directory / "run") == before


def test_different_runs_get_different_default_outputs(harness):
    first, again, other = (harness.plan("output=null", f"seed={seed}").directory.path for seed in (0, 0, 1))
    assert first == again != other
    assert first.as_posix().startswith("runs/po-banana-")


def test_answers_cannot_control_the_terminal(capsys):
    get_console().print(escape_control_characters("[red]:smile: \x1b[2J é"))
    assert capsys.readouterr().out == "[red]:smile: \\x1b[2J é\n"


@pytest.mark.parametrize(
    "order", ["unlearn_plugins, huggingface_hub.constants", "huggingface_hub.constants, unlearn_plugins"]
)
def test_telemetry_is_off_before_anything_is_planned(order):
    environment = {"PATH": os.environ["PATH"]}
    code = f"import {order}; print(huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY)"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "True\n"
