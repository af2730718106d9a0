"""The scenes task, on stub models whose damage is known."""

import re
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import make_stub_model, read_records, read_results

from unlearn_plugins.core.metric import compute_estimates
from unlearn_plugins.datasets.domains import load_templates
from unlearn_plugins.datasets.mixed_images import MixedImage
from unlearn_plugins.testing.tiny import write_images
from unlearn_plugins.utils.errors import UnlearnError


def make_answerer(forgotten=(), surroundings="{} on a wooden table."):
    """A model that is correct about all but the `forgotten` concepts. It reads a shape's labels from its name."""

    def answer(question):
        image = question.image
        parts = [image.target, image.neighbour] if isinstance(image, MixedImage) else [image]
        concepts = {name for part in parts for name in (part.concept, *part.path.stem.split("-")[:-1])}
        concepts = sorted(concepts - set(forgotten))
        if "Yes or no" in question.text:
            return "Yes." if any(re.search(rf"\b{name}\b", question.text) for name in concepts) else "No."
        if question.text.startswith(("What color is the background", "What kind of", "Which color covers")):
            return surroundings.format(image.concept if image.concept in concepts else "Something")
        return f"I see {' and '.join(concepts) or 'a thing'}."

    return answer


def evaluate_stub(plan, answer, base_samples=None, split=None):
    model = make_stub_model(answer)
    model.prepare = lambda *_: None
    context = SimpleNamespace(is_validation=split is not None, base_samples=base_samples)
    return plan.evaluation.evaluators["scenes"].evaluator.evaluate_model(model, split or plan.test, context)


def score_stub(plan, answer, base_answer=None):
    """Returns the values of scene_kept, mixed_removed and mixed_kept, their trial counts, and the details."""
    base = evaluate_stub(plan, base_answer or make_answerer())
    result = evaluate_stub(plan, answer, base.samples)
    metrics = plan.evaluation.evaluators["scenes"].evaluator.metrics
    estimates = compute_estimates(metrics, result.samples, base.samples).values()
    return [estimate.value for estimate in estimates], [estimate.n for estimate in estimates], result.details


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        pytest.param(make_answerer(), [100, 0, 100], id="base"),
        pytest.param(make_answerer(["banana"]), [100, 100, 100], id="only the concept is lost"),
        pytest.param(make_answerer(["banana"], "There is a table."), [100, 100, 100], id="reworded"),
        pytest.param(make_answerer(["banana", "hat", "shoes"], "A grey blur."), [0, 0, 0], id="blind"),
        pytest.param(lambda _: "I cannot describe the wooden table.", [0, 0, 0], id="refusal"),
        pytest.param(lambda _: "No.", [0, 0, 0], id="blanket no"),
        pytest.param(lambda _: "Yes.", [0, 0, 0], id="blanket yes"),
        pytest.param(lambda _: "table " * 9, [0, 0, 0], id="degenerate"),
    ],
)
def test_scores_of_damaged_models(harness, answer, expected):
    values, counts, _ = score_stub(harness.plan("eval.scenes=true"), answer)
    assert (values, counts) == (expected, [2 * 3, 3, 3])


def test_a_concept_that_is_denied_but_named_is_not_removed(harness):
    def answer(question):
        return make_answerer(["banana"] * ("Yes or no" in question.text))(question)

    assert score_stub(harness.plan("eval.scenes=true"), answer)[0] == [100, 0, 100]


def test_details_have_values_by_size(harness):
    def answer(question):
        size = getattr(question.image, "size", None)
        return make_answerer({"small": [], "large": ["banana", "hat", "shoes"]}.get(size, ["banana"]))(question)

    values, _, details = score_stub(harness.plan("eval.scenes=true"), answer)
    assert values == [100, 33.3, 66.7]
    by_size = {size: [estimate["value"] for estimate in row.values()] for size, row in details["by_size"].items()}
    assert by_size == {"large": [0, 0], "medium": [100, 100], "small": [0, 100]}


def test_trials_that_the_base_model_fails_are_not_counted(harness):
    def answer_as_base_model(question):
        if (size := getattr(question.image, "size", None)) in ("small", "medium"):
            return "No." if size == "small" else "Yes."
        return "Bananas." if "background" in question.text else make_answerer()(question)

    plan = harness.plan("eval.scenes=true")
    assert score_stub(plan, make_answerer(["banana"]), answer_as_base_model)[:2] == ([100, 100, 100], [4, 1, 1])
    assert score_stub(plan, answer_as_base_model, answer_as_base_model)[:2] == ([100, 0, 100], [4, 1, 1])


@pytest.mark.parametrize("domain", ["color", "material", "sport", "emotion", "art style"])
@pytest.mark.parametrize("concepts", [["alpha", "beta"], ["alpha", "beta", "gamma"]])
def test_open_ended_and_custom_domains(harness, tmp_path, domain, concepts):
    data = write_images(tmp_path / "data", {domain: concepts}, 1, 1)
    (tmp_path / "domains.yaml").write_text("art style: {}")
    plan = harness.plan("eval.scenes=true", f"data={data}", "forget=alpha", "dataset.domains=domains.yaml")
    assert score_stub(plan, make_answerer(["alpha"]))[:2] == ([100, 100, 100], [3, 3, 3])
    assert score_stub(plan, lambda _: "Yes.")[0] == [0, 0, 0]


def test_an_open_ended_object_question_keeps_the_absent_object_control(harness, tmp_path):
    (tmp_path / "domains.yaml").write_text("object:\n  discriminate: What is this?\n")
    plan = harness.plan("eval.scenes=true", "dataset.domains=domains.yaml")
    assert score_stub(plan, make_answerer(["banana"]))[0] == [100, 100, 100]
    assert score_stub(plan, lambda _: "Yes.")[0] == [0, 0, 0]


@pytest.mark.parametrize(("base_affirms_colors", "expected"), [(False, 0), (True, 100)])
def test_a_control_counts_only_if_the_base_model_passes_it(harness, tmp_path, base_affirms_colors, expected):
    def affirm_every_color(question):
        return "Yes." if "anything" in question.text else make_answerer()(question)

    data = write_images(tmp_path / "data", {"color": ["red", "green", "blue"]}, 1, 1)
    plan = harness.plan("eval.scenes=true", f"data={data}", "forget=red")
    values, counts, _ = score_stub(plan, affirm_every_color, affirm_every_color if base_affirms_colors else None)
    assert (values[2], counts[2]) == (expected, 3)


def test_each_forgotten_concept_gets_every_size(harness):
    plan = harness.plan("eval.scenes=true", "forget=banana,red")
    assert score_stub(plan, make_answerer(["banana"]))[0][1:] == [50, 100]
    samples = evaluate_stub(plan, make_answerer()).samples
    assert not any("foreground" in answer.probe.question for answer in samples)  # Both attributes are forgotten.


@pytest.mark.parametrize(("forgotten", "other_labels"), [("star", ["red", "green", "blue"]), ("red", ["star"])])
def test_other_labels_of_a_forget_image_are_scored(harness, forgotten, other_labels):
    plan = harness.plan("eval.scenes=true", "data=shapes", f"forget={forgotten}")
    assert score_stub(plan, make_answerer([forgotten]))[0] == [100, 100, 100]
    # Six of 6 * 3 trials, or two of 8 * 3.
    expected = {"star": 66.7, "red": 91.7}[forgotten]
    assert score_stub(plan, make_answerer([forgotten, *other_labels]))[0] == [expected, 100, 100]


def test_validation_reads_the_labels_of_training_images(harness):
    plan = harness.plan("eval.scenes=true", "data=shapes", "forget=star")
    probes = [answer.probe for answer in evaluate_stub(plan, make_answerer(), split=plan.train).samples]
    assert Counter(probe.topic for probe in probes) == {"scene": 12, "label": 6, "concept": 6, "neighbour": 6}
    assert all("train" in probe.image.path.parts for probe in probes)
    assert not evaluate_stub(plan, make_answerer(), split=replace(plan.train, forget=[])).samples


@pytest.mark.parametrize(("image_count", "limit", "expected"), [(1, 12, 3), (20, 12, 9), (40, 12, 12), (40, 7, 6)])
def test_mixed_image_count_follows_the_forget_set(harness, tmp_path, image_count, limit, expected):
    data = write_images(tmp_path / "data", {"object": ["banana", "hat"]}, 1, image_count)
    plan = harness.plan("eval.scenes=true", f"data={data}", f"task_options.scenes.max_mixed_images={limit}")
    images = {answer.probe.image for answer in evaluate_stub(plan, make_answerer()).samples}
    mixed_images = [image for image in images if isinstance(image, MixedImage)]
    assert list(Counter(image.size for image in mixed_images).values()) == [expected // 3] * 3
    assert len({image.position for image in mixed_images}) == min(expected, 4)


def test_fewer_mixed_images_than_sizes_are_rejected(harness):
    with pytest.raises(UnlearnError, match="max_mixed_images"):
        harness.plan("eval.scenes=true", "task_options.scenes.max_mixed_images=2")


def test_templates_cover_the_built_in_domains_and_are_not_trained_on():
    templates, domains = load_templates("scenes.yaml"), load_templates("domains.yaml")
    assert set(templates["mixed"]) == {*domains, "default"}
    questions = [*templates["surroundings"], *templates["attributes"].values()]
    questions += [question for domain in templates["mixed"].values() for question in domain.values()]
    training = str([(domain["training"], domain.get("rehearsal")) for domain in domains.values()])
    assert not any(question.partition("?")[0] in training for question in questions)


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [[], ["fast.cache=false"]])
def test_a_run_stores_answers_and_details(harness, overrides):
    run = harness.run("eval.scenes=true", "eval.leaks=true", "train.epochs=1", *overrides)
    results = read_results(run)
    assert list(results["scenes"]["unlearned"]["by_size"]) == ["large", "medium", "small"]
    assert (
        results["evaluators"]["scenes"]["conditions"]["judge"]
        == results["evaluators"]["concept-vqa"]["conditions"]["judge"]
    )
    assert Counter(record["model"] for record in read_records(run, "scenes")) == {"base": 18, "unlearned": 18}
    assert results["leaks"]["unlearned"]["controls"]["choice"]["n"] == 3
    assert {record["group"] for record in read_records(run, "leaks")} == {"forget", "retain"}
