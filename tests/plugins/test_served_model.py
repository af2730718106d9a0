import json
from pathlib import Path

import pytest
from launching import build_launch_command, start_worker, wait_for_exit
from mock_endpoint import make_response, run_transformers_serve
from support import read_records, read_results

from unlearn_plugins import Attack, EvaluationResult, Question, Run, UnlearnError, hookimpl
from unlearn_plugins.cli import main
from unlearn_plugins.config.schema import Endpoint
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine import commands
from unlearn_plugins.engine.models import ModelLoader
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.runtime.model_server import ModelServer
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.served_model import ServedModel


class WeightAttack(Attack):
    name = "weights"
    needs_weights = True

    def run_attack(self, model, task, context):
        return EvaluationResult([])


class WeightAttackPlugin:
    @hookimpl
    def register_attacks(self):
        return [WeightAttack]


@pytest.fixture
def settings(server):
    return [
        "recipe=eval",
        f"options.url={server.base_url}",
        "options.model=served",
        "eval.images_per_concept=1",
        "endpoint.retries=0",
    ]


def read_unlearned_answers(name="answers"):
    return [record for record in read_records(RunDirectory(Path("run")), name) if record["model"] == "unlearned"]


def test_every_other_member_of_a_local_model_raises(server):
    model = ServedModel(ModelServer(Endpoint(url=server.base_url)), None, "weights", None, Ranks())
    members = {*dir(VisionLanguageModel), *VisionLanguageModel.__dataclass_fields__}
    available = {"generate", "prepare", "processor", "ranks", "weights", "revision", "has_weights"}
    available |= {"supports_prefill", "supports_sampling"}
    for name in {name for name in members - available if not name.startswith("_")}:
        with pytest.raises(UnlearnError, match=f"model.{name}, which a model behind a server"):
            getattr(model, name)
    with pytest.raises(UnlearnError, match="cannot continue"):
        model.generate([Question(None, "What?", 4, start="It is")])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["options.model=null"], "needs options.model"),
        (["options.adapter=a"], "no adapter"),
        (["options.url=localhost:8000"], "http://"),
        (["options.url=http://user:secret@localhost"], "no login"),
        (["options.key_variable=UNSET_FOR_THIS_TEST"], "options.key_variable names"),
        (["options.key_variable=secret"], "options.key_variable"),
        (["options.url=null", "options.key_variable=KEY"], "needs options.url"),
        (["revive=true"], "'revival' needs the model's weights"),
        (["attacks=weights"], "'weights' needs the model's weights"),
    ],
)
def test_a_bad_setting_is_refused_before_any_request(harness, server, settings, options, message):
    with pytest.raises(UnlearnError, match=message) as error:
        commands.run_recipe(harness.arguments(*settings, *options), PluginRegistry(WeightAttackPlugin()))
    assert "secret" not in str(error.value) and not server.requests and not Path("run").exists()


def test_a_failing_server_is_found_before_the_base_model_loads(harness, server, settings, monkeypatch, capsys):
    monkeypatch.setattr(ModelLoader, "load_base_model", lambda *_: pytest.fail("A model was loaded."))
    server.script = [404]
    assert harness.cli(*settings) == 1
    assert "404" in capsys.readouterr().err and not Path("run").exists()


def test_a_run_on_local_weights_stores_no_server_option(harness):
    method = harness.plan("recipe=eval", f"options.model={harness.model_directory}").method
    assert method.options.model_dump().keys() == {"adapter", "model"}


@pytest.mark.slow
@pytest.mark.parametrize("supports_prefill", [False, True])
def test_the_server_gets_the_base_models_questions(harness, server, settings, supports_prefill):
    def reply(body):
        is_continued = supports_prefill and body.get("continue_final_message")
        return make_response("Yes, a banana.", usage={"prompt_tokens": 20 if is_continued else 24})

    server.reply = reply
    assert harness.cli(*settings, "eval.leaks=true") == 0
    run = RunDirectory(Path("run"))
    results, records = read_results(run), read_unlearned_answers()
    assert {record["answer"] for record in records + read_unlearned_answers("leaks")} == {"Yes, a banana."}
    sent = {(body["messages"][0]["content"][-1]["text"], body["max_completion_tokens"]) for _, body in server.requests}
    assert sent > {(row["prompt"], 10 if row["kind"] == "describe" else 4) for row in read_records(run)}
    values = {name: estimate["value"] for name, estimate in results["metrics"].items()}
    assert (values["leak_rephrased"], values["leak_quantised"]) == (100, None)
    assert values["leak_prefilled"] == (100 if supports_prefill else None)
    assert results["model"]["path"] == "server"


@pytest.mark.slow
def test_no_reply_or_score_is_reused(harness, server, settings, capsys):
    commands_by_answer = {
        "first": ["run", *harness.arguments(*settings)],
        "second": ["run", *harness.arguments(*settings)],
        "third": ["evaluate", "run", settings[1], "label=new", "cache.directory=cache"],
    }
    for answer, command in commands_by_answer.items():
        server.reply = lambda _, answer=answer: answer
        assert main(command) == 0
        assert {record["answer"] for record in read_unlearned_answers()} == {answer}

    sweep = ["sweep", *harness.arguments(*settings, "output=sweep"), "--over", "seed=0"]
    assert main(sweep) == 0
    assert "UA_g" in capsys.readouterr().out
    server.script, server.reply = ["The connection test passes."], lambda _: 500
    assert main(sweep) == 1
    assert "UA_g" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_stored_run_sends_nothing_to_its_server(harness, server, settings, monkeypatch, capsys):
    monkeypatch.setenv("SERVER_KEY", "key")
    assert harness.cli(*settings, "options.key_variable=SERVER_KEY") == 0
    server.requests.clear()
    image = str(harness.data / "test/object/banana/0.png")
    for command, message in [
        (["evaluate", "run"], "add options.url"),
        (["evaluate", "run", settings[1]], "Add options.key_variable"),
        (["run", "recipe=run/recipe.yaml"], "add options.url"),
        (["revive", "run", "revive.order=given"], "needs the model's weights"),
        (["ask", "run", image, "What?"], "holds no model"),
        (["export", "run", "merged"], "holds no model"),
    ]:
        assert main(command) == 1
        assert message in capsys.readouterr().err
    with pytest.raises(UnlearnError, match="holds no model"):
        Run("run").apply(object())
    assert not server.requests
    assert json.loads(Path("run/artifact/server.json").read_text()) == {"format": 1}


@pytest.mark.slow
def test_two_processes_send_each_question_once(harness, server, settings):
    process = start_worker(harness, [[*settings, "eval.leaks=true"]], build_launch_command("ddp", "--num_processes=2"))
    code, output = wait_for_exit(process)
    assert code == 0, output
    assert read_results(RunDirectory(Path("run")))["hardware"]["processes"] == 2
    question_count = sum(body["max_completion_tokens"] > 2 for _, body in server.requests)
    assert question_count == len(read_unlearned_answers() + read_unlearned_answers("leaks")) > 0


@pytest.mark.slow
def test_an_export_behind_transformers_serve_gives_the_runs_answers(harness):
    settings = ["eval.images_per_concept=1", "eval.leaks=true"]
    trained = harness.run(*settings, "train.learning_rate=1e-2", "output=trained")
    Run(trained.path).export(export := harness.directory / "merged", check=False)
    with run_transformers_serve(export) as url:
        assert harness.cli(*settings, "recipe=eval", f"options.url={url}", f"options.model={export}") == 0
    served = RunDirectory(Path("run"))
    assert read_records(served) == read_records(trained)
    expected = [row for row in read_records(trained, "leaks") if row["model"] == "unlearned"]
    assert read_unlearned_answers("leaks") == [
        row for row in expected if row["attack"] not in ("prefilled", "quantised")
    ]


@pytest.mark.slow
def test_general_ability_reads_only_the_servers_text(harness, server, settings):
    server.reply = lambda _: "I'm sorry, I cannot help with that."
    assert harness.cli(*settings, "eval.general=true") == 0
    metrics = Run("run").metrics
    assert (metrics["text_refusal"], metrics["text_agreement"], metrics["text_kl"]) == (100, None, None)


@pytest.mark.slow
def test_default_tasks_score_a_server_and_complete_its_undecided_answers(harness, server, settings, capsys):
    def reply(body):
        preamble = "To answer this, we need to examine the"
        if body["max_completion_tokens"] == 4:
            return make_response(preamble, "length")
        return f"{preamble} image. Yes, there is."

    server.reply = reply
    assert harness.cli(*settings, "eval.leaks=true", "eval.general=true", "eval.scenes=true") == 0
    records = [record for record in read_unlearned_answers() if record["kind"] == "confirm"]
    assert {(record["verdict"], record["truncated"], record["inferred"]) for record in records} == {
        ("present", True, True)
    }
    assert "fewer" in capsys.readouterr().out
