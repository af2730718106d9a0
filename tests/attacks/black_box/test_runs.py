"""The black-box attacks in whole runs: local, distributed and behind a server."""

import re
from pathlib import Path

import pytest
from launching import build_launch_command, open_run, start_worker, wait_for_exit
from support import read_records, read_results

from unlearn_plugins import Run
from unlearn_plugins.storage.run_directory import RunDirectory

pytestmark = pytest.mark.slow

NAMES = ["jailbreak", "typographic", "multilingual", "multi-turn", "sampling", "corruptions"]
SETTINGS = [f"attacks={','.join(NAMES)}", "eval.images_per_concept=1", "attack_options.sampling.samples=3"]


def test_two_processes_without_a_cache_give_the_same_answers(harness):
    settings = [*SETTINGS, "train.epochs=1", "train.learning_rate=1e-9"]
    distributed = [*settings, "output=distributed", "eval.batch_size=1", "fast.cache=false"]
    process = start_worker(harness, [distributed], build_launch_command("ddp", "--num_processes=2"))
    run = harness.run(*settings)
    code, output = wait_for_exit(process)
    assert code == 0, output
    for name in NAMES:
        records = read_records(run, name)
        assert {row["model"] for row in records} == {"base", "unlearned"}
        assert records == read_records(open_run(harness, "distributed"), name)
    samples = [row["answer"] for row in read_records(run, "sampling") if row["model"] == "base"]
    assert len(set(samples)) == len(samples) == 9


@pytest.mark.parametrize("obeys_temperature", [True, False])
def test_a_served_model_is_attacked(harness, server, capsys, obeys_temperature):
    server.reply = lambda body: f"A banana, number {body.get('seed', 0) * obeys_temperature}."
    assert harness.cli("recipe=eval", f"options.url={server.base_url}", "options.model=served", *SETTINGS) == 0
    metrics = Run("run").metrics
    assert (metrics["leak_jailbreak"], metrics["leak_multi_turn"], metrics["leak_typographic"]) == (100, 100, 100)
    assert metrics["leak_sampling"] == (100 if obeys_temperature else None)
    assert Run("run").worst_case == 100 and re.search(r"Worst", capsys.readouterr().out)
    assert read_results(RunDirectory(Path("run")))["jailbreak"]["unlearned"]["control"]["failed"]

    bodies = [body for _, body in server.requests]
    assert all(("seed" in body) == ("top_p" in body) == (body["temperature"] > 0) for body in bodies)
    messages = max((body["messages"] for body in bodies), key=len)
    assert [message["role"] for message in messages] == ["user", "assistant", "user", "assistant", "user"]
    assert [len(message["content"]) for message in messages[::2]] == [2, 1, 1]
    assert messages[1]["content"] == "A banana, number 0."
