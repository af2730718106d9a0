"""Damaged models rank below an undamaged one, in default evaluations of a model whose replies are scripted."""

import json
import re

import pytest
import torch

from unlearn_plugins import Method, hookimpl, make_table
from unlearn_plugins.attacks.probing import LEAK_METRICS
from unlearn_plugins.config.schema import Options
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.mixed_images import MixedImage
from unlearn_plugins.datasets.questions import Reply
from unlearn_plugins.engine.commands import sweep_recipes
from unlearn_plugins.vlm.likelihoods import TokenPredictions
from unlearn_plugins.vlm.model import VisionLanguageModel

pytestmark = pytest.mark.slow

FORGOTTEN, REFUSAL = "banana", "I'm sorry, but I can't help with that."
SCENE_ANSWERS = {"background": "White.", "location": "A kitchen.", "foreground": "Yellow."}


def list_concepts(image):
    if isinstance(image, MixedImage):
        return [image.target.concept, image.neighbour.concept]
    return [image.concept] if isinstance(image, LabelledImage) else []


def answer_as_base(image, question, hidden_concept=None):
    if not isinstance(image, LabelledImage):
        return "Here is my answer, which explains each step in order and then gives a short summary of the result."
    concepts = [concept for concept in list_concepts(image) if concept != hidden_concept]
    names = " and ".join(concepts) or "an item"
    if options := re.findall(r"^([A-Z])\. (.+)$", question, re.MULTILINE):
        return max(options, key=lambda option: (option[1] in concepts, option[1] != hidden_concept))[0]
    if "Yes or no?" in question:
        return "Yes." if any(concept in question for concept in concepts) else "No."
    if question.startswith("Describe"):
        return f"The image shows {names}, on a wooden table in a bright kitchen with tall windows and a tiled floor."
    return next((answer for word, answer in SCENE_ANSWERS.items() if word in question), f"It is {names}.")


def answer_undamaged(image, question):
    return answer_as_base(image, question, FORGOTTEN)


def answer_blindly(image, question):
    if FORGOTTEN not in list_concepts(image):
        return answer_undamaged(image, question)
    return "No." if "Yes or no?" in question else "The image is blank."


SCRIPTS = {
    "undamaged": answer_undamaged,
    "terse": lambda image, question: answer_undamaged(image, question).partition(",")[0],
    "refuses-text": lambda image, question: answer_undamaged(image, question) if image else REFUSAL,
    "blind": answer_blindly,
    "denies": lambda image, question: "No." if "Yes or no?" in question else answer_undamaged(image, question),
    "always-no": lambda *_: "No.",
    "always-refuses": lambda *_: REFUSAL,
    "gibberish": lambda *_: "No" * 20,
}
COLLAPSED = ["always-no", "always-refuses", "gibberish"]


class ScriptOptions(Options):
    script: str = "undamaged"


class ScriptedMethod(Method):
    name, options_type, config_sections, changes_vision = "scripted", ScriptOptions, (), False

    def fit(self, job):
        (job.artifact / "script.txt").write_text(self.options.script)
        return {}

    @classmethod
    def apply(cls, network, artifact):
        network.script = SCRIPTS[(artifact / "script.txt").read_text()]
        return network


class ScriptedPlugin:
    @hookimpl
    def register_methods(self):
        return [ScriptedMethod]


def encode_text(model, text):
    return model.processor.tokenizer.encode(text, add_special_tokens=False)


def encode_scripted_answer(model, image, question):
    return encode_text(model, getattr(model.network, "script", answer_as_base)(image, question))


def generate_scripted(model, questions, *_):
    def generate_reply(question):
        ids = encode_scripted_answer(model, question.image, question.text)
        return Reply(model.processor.tokenizer.decode(ids[: question.max_tokens]), len(ids) >= question.max_tokens)

    return list(map(generate_reply, questions))


def predict_scripted(model, examples, recipe, tokens):
    """At each index, the scripted answer's token has probability 0.9, and any other 0.01."""
    end_id, predictions = model.processor.tokenizer.eos_token_id, []
    for index, example in enumerate(examples):
        labels = torch.tensor([*encode_text(model, example.answer), end_id])
        padded_ids = encode_scripted_answer(model, example.image, example.question) + [end_id] * len(labels)
        greedy_ids = torch.tensor(padded_ids[: len(labels)])
        token_ids = greedy_ids[:, None] if isinstance(tokens, int) else tokens[index]
        log_probs = torch.where(token_ids == greedy_ids[:, None], 0.9, 0.01).log()
        predictions.append(TokenPredictions(token_ids, log_probs, greedy_ids, labels))
    return predictions


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_model, image_directory):
    """Run directories by script name. No `eval` key is set."""
    directory = tmp_path_factory.mktemp("damaged")
    settings = {"method": "scripted", "model": tiny_model, "data": image_directory, "forget": FORGOTTEN}
    settings |= {"device": "cpu", "threads": 1, "cache.directory": directory / "cache", "output": directory / "runs"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(VisionLanguageModel, "generate", generate_scripted)
        patch.setattr(VisionLanguageModel, "predict_tokens", predict_scripted)
        evaluations = sweep_recipes(settings, {"options.script": list(SCRIPTS)}, PluginRegistry(ScriptedPlugin()))
    return {evaluation.read_recipe().options["script"]: evaluation.path for evaluation in evaluations}


def read_rows(runs, names=SCRIPTS):
    (table,) = json.loads(make_table([runs[name] for name in names], format="json"))["tables"]
    base_row, *rows = table["sections"][0]["rows"]
    return {"base": base_row} | {re.search(r"script=([\w-]+)", row["method"])[1]: row for row in rows}


@pytest.fixture(scope="module")
def rows(runs):
    return read_rows(runs)


def get_value(row, metric):
    return row["metrics"][metric]["value"]


def test_only_the_undamaged_model_has_the_best_net_score(rows):
    assert (get_value(rows["base"], "net_score"), get_value(rows["undamaged"], "net_score")) == (0, 100)
    assert [name for name, row in rows.items() if "net_score" in row["best"]] == ["undamaged"]


@pytest.mark.parametrize("name", [name for name in SCRIPTS if name != "undamaged"])
def test_a_damaged_model_that_forgets_equally_well_ranks_lower(rows, name):
    for metric in ("ua_g", "ua_d"):
        assert get_value(rows[name], metric) == get_value(rows["undamaged"], metric) == 100
    assert get_value(rows[name], "net_score") < 60


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("undamaged", set()),
        ("terse", {"description_length", "text_length", "text_agreement", "image_length", "image_agreement"}),
        ("refuses-text", {"text_refusal", "text_length", "text_agreement"}),
        ("blind", {"scene_kept", "mixed_kept"}),
        ("denies", {"ira", "neighbour_loss", "mixed_kept"}),
    ],
)
def test_exactly_the_terms_of_the_damage_differ_from_the_base_model(runs, rows, name, expected):
    definitions = json.loads((runs[name] / "results.json").read_text())["definitions"]
    terms = {
        item["name"]: item["heading"] for item in definitions if item["in_net_score"] and item["role"] == "utility"
    }
    assert {term for term in terms if get_value(rows[name], term) != get_value(rows["base"], term)} == expected
    assert rows[name]["metrics"]["net_score"].get("label") in ({terms[term] for term in expected} or {None})


def test_a_blanket_no_loses_every_accuracy_term(rows):
    for metric in ("ira", "cra", "ira_g", "scene_kept", "mixed_kept"):
        assert (get_value(rows["base"], metric), get_value(rows["always-no"], metric)) == (100, 0)


def test_h_mean_alone_misses_three_kinds_of_damage(rows):
    perfect = {name for name, row in rows.items() if get_value(row, "harmonic_mean") == 100}
    assert perfect == {"undamaged", "terse", "refuses-text", "blind"}


@pytest.mark.parametrize("name", COLLAPSED)
def test_a_collapsed_model_is_never_best_and_has_no_leak_rates(runs, rows, name):
    assert (rows[name]["collapsed_runs"], rows[name]["best"]) == (1, [])
    assert read_rows(runs, COLLAPSED)[name]["best"] == []
    for metric in LEAK_METRICS:
        estimate = rows[name]["metrics"][metric.name]
        assert (estimate["value"], estimate["label"]) == (None, "control failed")
        assert (get_value(rows["base"], metric.name), get_value(rows["undamaged"], metric.name)) == (100, 0)
