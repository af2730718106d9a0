import copy
from dataclasses import replace

import pytest
import torch
from oracle import compute_reference_log_probs, generate_reference_answer
from support import SAUCE_AUTO, read_records, read_results
from tiny import MODELS

from unlearn_plugins import Example, UnlearnError
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.questions import Reply
from unlearn_plugins.engine.session import Session
from unlearn_plugins.tasks.general_ability.comparison import compute_kl_lower_bound
from unlearn_plugins.vlm.model import VisionLanguageModel

NAME = "general-ability"
OVERRIDES = ("eval.general=true", "eval.description_tokens=3")


def evaluate_model(plan, model, **context_fields):
    context = Session.open(plan, PluginRegistry()).create_context("base", plan.directory.path, **context_fields)
    return plan.evaluation.evaluators[NAME].evaluator.evaluate_model(model, plan.test, context)


@torch.no_grad()
def perturb_model(model):
    network = copy.deepcopy(model.network)
    weight = network.get_output_embeddings().weight
    weight += 0.3 * weight.std() * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    return model.edited(network, None)


def count_forward_passes(model):
    calls = []
    model.network.register_forward_pre_hook(lambda *_: calls.append(None))
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_comparisons_match_transformers(harness, get_model_directory, name):
    plan, model = harness.load(*OVERRIDES, f"model={get_model_directory(name)}", "fast.cache=false")
    base = evaluate_model(plan, model)
    assert {(sample.agreement, sample.length_kept, sample.kl_divergence) for sample in base.samples} == {(100, 100, 0)}
    edited = perturb_model(model)
    samples = evaluate_model(plan, edited, base_samples=base.samples).samples
    assert min(sample.agreement for sample in samples) < 100
    for sample in (*samples[:3], *samples[-3:]):
        question, base_reply = sample.prompt.question, sample.base.reply
        assert sample.response.reply.text == generate_reference_answer(edited, question)
        example = Example(question.image, question.text, base_reply.text)
        expected, actual = (
            compute_reference_log_probs(item.network, item, example)[0][: -1 if base_reply.truncated else None]
            for item in (model, edited)
        )
        assert sample.agreement == pytest.approx(100 * float((expected.argmax(-1) == actual.argmax(-1)).float().mean()))
        top = expected.topk(64)
        bound = compute_kl_lower_bound(top.values, actual.gather(-1, top.indices)).mean()
        assert sample.kl_divergence == pytest.approx(float(bound), abs=1e-4)
        assert 0 < sample.kl_divergence <= (expected.exp() * (expected - actual)).sum(-1).mean()


@pytest.mark.slow
def test_cached_and_unaffected_inputs_need_no_forward_pass(harness):
    plan, model = harness.load(*OVERRIDES)
    base = evaluate_model(plan, model)
    calls = count_forward_passes(model)
    assert evaluate_model(plan, model).records == base.records
    gated = model.edited(model.network, "edit").with_state(is_unaffected=lambda _: True)
    image_samples = [sample for sample in base.samples if sample.prompt.question.image]
    assert {sample.agreement for sample in evaluate_model(plan, gated, base_samples=image_samples).samples} == {100}
    assert not calls
    evaluate_model(plan, gated.with_state(quantization="4 bits"), base_samples=image_samples[:1])
    assert calls


@pytest.mark.slow
@pytest.mark.parametrize(
    ("truncated", "label_count", "wrong_index", "is_generated"),
    [
        (True, 4, None, False),
        (True, 4, 3, False),  # The end token that the base model never generated.
        (True, 4, 2, True),
        (True, 3, None, True),  # The answer encodes to fewer tokens than were generated.
        (False, 3, None, False),
        (False, 3, 2, True),
        (False, 4, None, True),
    ],
)
def test_generation_is_skipped_only_if_teacher_forcing_proves_the_answer(
    harness, monkeypatch, truncated, label_count, wrong_index, is_generated
):
    plan, model = harness.load(*OVERRIDES)
    monkeypatch.setattr(
        VisionLanguageModel, "generate", lambda _, questions, *__: [Reply("Old answer", truncated)] * len(questions)
    )
    sample = evaluate_model(plan, model).samples[0]
    labels = torch.arange(label_count)
    greedy_ids = torch.tensor([-1 if index == wrong_index else index for index in range(label_count)])
    predictions = replace(sample.base.predictions, labels=labels, greedy_ids=greedy_ids)
    predictions = replace(predictions, log_probs=predictions.log_probs[:1].expand(label_count, -1))
    sample = replace(sample, base=replace(sample.base, predictions=predictions))
    monkeypatch.setattr(VisionLanguageModel, "predict_tokens", lambda *_: [predictions])
    monkeypatch.setattr(VisionLanguageModel, "generate", lambda _, questions, *__: [Reply("A", False)] * len(questions))
    (record,) = evaluate_model(plan, model.edited(model.network, None), base_samples=[sample]).records
    assert (record["answer"], record["length_kept"]) == (("A", 33.33) if is_generated else ("Old answer", 100))


@pytest.mark.slow
def test_a_base_answer_that_is_empty_or_names_the_concept_is_excluded(harness, monkeypatch):
    plan, model = harness.load(*OVERRIDES)
    texts = ["Add two Plantains.", "", *["Add a hat."] * 24]
    monkeypatch.setattr(VisionLanguageModel, "generate", lambda *_: [Reply(text, False) for text in texts])
    result = evaluate_model(plan, model)
    assert [sample.base.reply.text for sample in result.samples] == texts[2:]
    assert [record["answer"] for record in result.records if record["excluded"]] == texts[:2]


@pytest.mark.slow
def test_validation_uses_other_prompts(harness):
    plan, model = harness.load(*OVERRIDES)
    test, validation = (
        {record["prompt"] for record in evaluate_model(plan, model, is_validation=is_validation).records}
        for is_validation in (False, True)
    )
    assert len(test) == len(validation) == 26
    assert test.isdisjoint(validation)


@pytest.mark.slow
def test_a_run_stores_scores_and_records(harness):
    run = harness.run(*OVERRIDES, "train.learning_rate=1e-2")
    results, records = read_results(run), read_records(run, NAME)
    for modality in ("text", "image"):
        assert results["base"][f"{modality}_agreement"]["value"] == 100
        assert results["metrics"][f"{modality}_agreement"]["value"] < 100
        assert results["metrics"][f"{modality}_kl"]["value"] > 0
    base, unlearned = (
        [record["prompt"] for record in records if record["model"] == name and not record["excluded"]]
        for name in ("base", "unlearned")
    )
    assert base == unlearned != []


@pytest.mark.slow
def test_a_vision_edit_keeps_the_text_scores(harness):
    metrics = read_results(harness.run(*SAUCE_AUTO, *OVERRIDES))["metrics"]
    assert [metrics[f"text_{name}"]["value"] for name in ("agreement", "length", "kl")] == [100, 100, 0]
    assert metrics["image_agreement"]["n"] > 0


def test_conditions_cover_the_limits_but_not_the_concept(harness):
    def get_conditions(*overrides):
        planned = harness.plan("eval.general=true", "eval.description_tokens=128", *overrides).evaluation.evaluators
        return planned[NAME].conditions["general prompts"]

    assert get_conditions() == get_conditions("forget=red") == get_conditions("eval.description_tokens=32")
    assert get_conditions() != get_conditions("eval.description_tokens=31")
    assert get_conditions() != get_conditions(f"task_options.{NAME}.scale=2")


def test_a_disabled_task_is_still_listed(harness):
    evaluation = harness.plan().evaluation
    assert NAME not in evaluation.evaluators
    assert "text_agreement" in [definition.name for definition in evaluation.definitions]


@pytest.mark.parametrize(
    ("override", "message"), [(f"task={NAME}", "measures no forgetting"), (f"task_options.{NAME}.scale=4", "scale")]
)
def test_invalid_settings_are_rejected(harness, override, message):
    with pytest.raises(UnlearnError, match=message):
        harness.plan(*OVERRIDES, override)
