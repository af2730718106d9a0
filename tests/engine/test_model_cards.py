import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from support import ROOT, take_snapshot

from unlearn_plugins import Run
from unlearn_plugins.cli import main
from unlearn_plugins.datasets.questions import Reply
from unlearn_plugins.report.model_card import CardSubject, render_model_card
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.storage.schemas import Estimate, MetricDefinition
from unlearn_plugins.vlm.backend import _compute_artifact_key

MARKUP = "<script>x</script> [a](b) | `c` **d**\n```\n---\n# e"


def render_card(*, training=None, recipe_changes=None, **changes):
    """The card of a released run, with `changes` to its results."""
    evaluation = RunDirectory(ROOT / "tests/released/format-1/runs/po").get_evaluation()
    results = evaluation.results
    if name := changes.pop("model_name", None):
        changes["model"] = results.model.model_copy(update={"name": name, "revision": "abc123"})
    subject = CardSubject(is_adapter=True, library_name="peft", pipeline_tag="image-text-to-text", notes=["A note."])
    results, recipe = results.model_copy(update=changes), evaluation.read_recipe().model_copy(update=recipe_changes)
    return ModelCard(render_model_card(subject, results, recipe, training or {}, None))


def find_files_with(text, directory):
    return [path.name for path, content in take_snapshot(Path(directory)).items() if text.encode() in content]


def test_only_a_hub_model_is_in_the_metadata():
    on_hub, local = render_card(model_name="owner/name"), render_card(model_name="/home/alice/my-model")
    assert (on_hub.data.base_model, on_hub.data.base_model_relation) == ("owner/name", "adapter")
    assert "revision abc123" in on_hub.text
    assert local.data.to_dict().keys() == {"library_name", "pipeline_tag", "tags"}
    assert "my-model" in local.text and "alice" not in str(local) and "ROOT" not in str(local)


def test_scores_and_limits_follow_the_stored_definitions():
    definitions = [
        MetricDefinition(name="new", heading="New", description="a plugin metric", direction="lower"),
        MetricDefinition(name="empty", heading="Empty"),
        MetricDefinition(name="skipped", heading="Skipped"),
    ]
    text = render_card(
        definitions=definitions,
        base={"new": Estimate(value=90, low=60, high=98, n=10), "empty": Estimate(value=50, n=2)},
        metrics={"new": Estimate(value=10, low=2, high=40, n=10), "empty": Estimate(value=None, n=0)},
        warnings=["alice.png resembles a training image"],
    ).text
    assert "| New ↓ | 90.0 [60, 98] | 10.0 [2, 40] | 10 | a plugin metric |" in text
    assert "| Empty | 50.0 | n/a | 0 |" in text and "Not measured: Empty, Skipped." in text
    assert "1 warning about" in text and "alice" not in text


def test_a_label_qualifies_a_score_and_names_no_retained_concept():
    definitions = [
        MetricDefinition(name="leak", heading="Leak"),
        MetricDefinition(name="loss", heading="Loss", side_task="damage"),
    ]
    scores = {"leak": Estimate(value=5, n=20, label="lower bound"), "loss": Estimate(value=9, n=2, label="alice")}
    text = render_card(definitions=definitions, base=scores, metrics=scores).text
    assert "| 5.0 (lower bound) | 20 |" in text and "| 9.0 | 2 |" in text and "alice" not in text


@pytest.mark.parametrize(("agreement", "expected"), [(100, "50.0 (Kept)"), (None, "40.0 (Kept, fewer terms)")])
def test_the_net_score_is_shown_and_a_missing_term_is_labelled(agreement, expected):
    """Forgetting is 80. Retention is (0.5 + 0.75) / 2 with the agreement term, and 0.5 without it."""
    definitions = [
        MetricDefinition(name=name, heading=name.title(), role=role, direction="higher", in_net_score=True)
        for name, role in {"removed": "forgetting", "kept": "utility", "agreement": "utility"}.items()
    ]
    base, metrics = (
        {item.name: Estimate(value=value, n=1) for item, value in zip(definitions, values, strict=True)}
        for values in ((0, 100, 100), (80, 50, agreement))
    )
    text = render_card(definitions=definitions, base=base, metrics=metrics).text
    assert f"| Net ↑ | 0.0 | {expected} |" in text and "Collapsed" not in text


def test_the_recipe_has_the_options_of_attacks():
    options = {"relearn": {"vision": True}, "custom": {"file": "/home/alice/a.txt"}}
    text = render_card(recipe_changes={"attack_options": options}).text
    assert '    attack_options.relearn: {"vision": true}\n' in text and "alice" not in text


@pytest.mark.slow
def test_both_cards_of_a_collapsed_run_say_so(harness, monkeypatch):
    def generate(model, questions, images_per_batch, label):
        return [Reply("" if "unlearned" in label else "Yes, a banana.", False)] * len(questions)

    monkeypatch.setattr("unlearn_plugins.vlm.model.VisionLanguageModel.generate", generate)
    run = harness.run("train.epochs=1")
    Run("run").export("merged", check=False)
    for directory in (run.artifact, "merged"):
        text = ModelCard.load(Path(directory, "README.md")).text
        assert "**Collapsed**: most of its forgetting is degenerate answers" in text.partition("## Use")[0]


def test_the_recipe_has_tuned_values_and_no_location():
    settings = {
        "lora.rank": 4,
        "options.file": "/home/alice/a.txt",
        "endpoint.url": "http://alice",
        "endpoint.model": "alice",
    }
    card = render_card(settings=settings, training={"tuning": {"chosen": {"train.learning_rate": 0.5}}})
    assert "    lora.rank: 4\n" in card.text and "    train.learning_rate (tuned): 0.5\n" in card.text
    assert "alice" not in str(card)


def test_users_text_is_not_markup():
    def render_with_text(text):
        definitions = [MetricDefinition(name="new", heading=text, description=text)]
        scores = {"new": Estimate(value=1, n=1)}
        card = render_card(
            forget=[text], method=text, settings={text: text}, definitions=definitions, base=scores, metrics=scores
        )
        tokens = MarkdownIt("commonmark").enable("table").parse(card.text)
        return card.data.to_dict(), [(token.type, {child.type for child in token.children or ()}) for token in tokens]

    assert render_with_text(MARKUP) == render_with_text("plain")


@pytest.mark.slow
def test_an_adapter_and_its_export_have_a_card_and_no_private_path(harness, server, tmp_path_factory):
    model = shutil.copytree(harness.model_directory, harness.directory / "base-model")
    for name, key in (("config.json", "vision_config"), ("processor_config.json", "image_processor")):
        config = json.loads((model / name).read_text())
        config[key]["source"] = str(model / "source")
        (model / name).write_text(json.dumps(config))
    run = harness.run(f"model={model}", "eval.judge=openai", server.url, "eval.images_per_concept=1")
    artifact = take_snapshot(run.artifact)
    assert main(["evaluate", "run", "eval.judge=lexical", "eval.answer_tokens=3", "cache.directory=cache"]) == 0
    assert take_snapshot(run.artifact) == artifact
    Run("run").export("latest")
    Run("run", evaluation=1).export("first")
    for directory, library_name, token_limit in (
        (run.artifact, "peft", 4),
        ("first", "transformers", 4),
        ("latest", "transformers", 3),
    ):
        card = ModelCard.load(Path(directory, "README.md"))
        assert card.data.library_name == library_name
        assert all(text in card.text for text in ("base-model", "| UA_g", f"eval.answer_tokens: {token_limit}"))
        for private_text in (str(tmp_path_factory.getbasetemp()), "127.0.0.1"):
            assert find_files_with(private_text, directory) == []


@pytest.mark.slow
def test_the_card_neither_damages_the_artifact_nor_changes_its_cache_key(harness, monkeypatch):
    plan = harness.plan("eval.images_per_concept=1")
    run, method = plan.directory, plan.method_type
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("unlearn_plugins.engine.runner.build_results", None)  # Interrupts it after training.
        harness.run("eval.images_per_concept=1")
    key = _compute_artifact_key(method, run.artifact)
    assert find_files_with(str(harness.model_directory), run.artifact) == []
    harness.run("eval.images_per_concept=1")
    with (run.artifact / "README.md").open("r+") as card:
        assert "## Scores" in card.read()
        card.write("My own notes.")
    run.validate_artifact()
    assert _compute_artifact_key(method, run.artifact) == key


@pytest.mark.slow
def test_a_diffusion_export_has_a_card_and_no_private_path(harness, get_diffusion_overrides, tmp_path_factory):
    harness.run(*get_diffusion_overrides("esd"))
    assert main(["export", "run", "exported"]) == 0
    card = ModelCard.load("exported/README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("diffusers", "text-to-image")
    assert "| Detected" in card.text and "were not compared" in card.text
    assert find_files_with(str(tmp_path_factory.getbasetemp()), "exported") == []
