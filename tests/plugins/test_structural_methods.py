"""MMUnlearner, MANU, SMFA and MIP-Editor on pairs with and without an image, and on every kind of model."""

import json
from dataclasses import replace

import pytest
import torch
from method_support import make_job
from qa_support import SHORT_RUN, write_facts

from unlearn_plugins import Split, copy_with_shared_weights, select_modality
from unlearn_plugins.vlm.backend import VisionLanguageBackend
from unlearn_plugins.vlm.modalities import restrict_split

pytestmark = pytest.mark.slow

FACTS = [*SHORT_RUN, "fine_tune.enabled=false", "train.warmup=0", "train.learning_rate=1e-2"]
OPTIONS = {"mmunlearner": [], "manu": [], "smfa": [], "mip-editor": ["options.layer=1", "options.integration_steps=2"]}


@pytest.fixture
def fact_harness(harness, tmp_path):
    harness.data = write_facts(tmp_path / "facts")
    return harness


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("model_name", ["llava", "mllama", "qwen", "gemma3"])
def test_evaluation_revival_and_export_get_the_same_model(fact_harness, get_model_directory, model_name, name):
    overrides = [*FACTS, f"recipe={name}", *OPTIONS[name], f"model={get_model_directory(model_name)}"]
    overrides += ["lora.projector=false", "lora.vision_tower=false"] * (model_name == "gemma3")  # It has no family.
    method, job = make_job(fact_harness, *overrides)
    examples, backend = job.list_examples(job.train.forget), VisionLanguageBackend(dict)

    def copy_model():
        return replace(job.model, network=copy_with_shared_weights(job.model.network))

    def score(model):
        return torch.cat(model.compute_log_likelihoods(examples, job.recipe))

    base_scores = score(job.model)  # It fills the feature cache, which must not be reused after a vision edit.
    method.fit(replace(job, model=copy_model()))
    exported = method.merge(copy_model().network, job.artifact, torch.float32)
    expected = score(replace(job.model, network=exported, cache=None))
    assert (expected - base_scores).abs().max() > 0.01
    for for_training in (False, True):
        model = backend.apply_artifact(copy_model(), type(method), job.recipe, job.artifact, for_training=for_training)
        torch.testing.assert_close(score(model), expected, atol=1e-3, rtol=1e-3)


def test_a_modality_restricts_each_set_that_has_it(fact_harness):
    train = fact_harness.plan(*FACTS).train
    images, texts = (select_modality(train.retain, modality) for modality in ("image", "text"))
    assert [fact.image is None for fact in images + texts] == [False, False, True, True]
    restricted = restrict_split(Split(train.names, train.forget, images, []), "text")
    assert [fact.question for fact in restricted.forget] == ["Where does Ada live?", "Where does Ben live?"]
    assert restricted.retain == images


@pytest.mark.parametrize(
    ("name", "expected"), [("po", 48), ("mmunlearner", 48), ("mip-editor", 48), ("smfa", 48 + 48 + 96)]
)
def test_automatic_epochs_give_48_updates_on_one_modality(fact_harness, name, expected):
    plan = fact_harness.plan(*FACTS, f"recipe={name}", "train.epochs=auto", "train.batch_size=1")
    assert plan.method.updates(plan.recipe, plan.train) == expected


def test_smfa_trains_one_refusal_adapter_per_modality(fact_harness):
    run = fact_harness.fit(*FACTS, "recipe=smfa", "train.batch_size=2")
    assert json.loads((run.artifact / "smfa.json").read_text())["k"] == {"image": 5, "text": 10}
    assert run.read_training()["steps"] == 1 + 1 + 2  # Two pairs of each modality, and all four for the retain adapter.


def test_manu_prunes_the_language_model_by_the_text_only_pairs(fact_harness):
    method, job = make_job(fact_harness, *FACTS, "recipe=manu")
    counts = method.fit(job)["pruned_units"]
    text_counts = method.fit(replace(job, train=restrict_split(job.train, "text")))["pruned_units"]
    assert text_counts == {path: count for path, count in counts.items() if "text_model" in path} != counts
