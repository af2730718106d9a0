from collections import Counter

import pytest

from unlearn_plugins.datasets.concept_names import name_pattern
from unlearn_plugins.datasets.domains import load_templates
from unlearn_plugins.tasks.general_ability.drawing import Drawing
from unlearn_plugins.tasks.general_ability.prompts import Limits, select_prompts
from unlearn_plugins.utils.text_files import data_file, read_text

DEFAULT_LIMITS, NO_LIMITS = Limits(16, 2, 32), Limits(1000, 1000, 32)


def list_image_names(prompts):
    return list(dict.fromkeys(prompt.question.image.path.stem for prompt in prompts if prompt.question.image))


def test_validation_test_and_training_prompts_are_disjoint():
    questions = [prompt.question for name in ("test", "validation") for prompt in select_prompts(name, NO_LIMITS, [])]
    assert len({question.text for question in questions}) == len(questions)
    images = {question.image for question in questions if question.image}
    assert len({image.digest for image in images}) == len(images) == 11
    templates = "".join(read_text(data_file(name)) for name in ("domains.yaml", "any-domain.yaml", "leaks.yaml"))
    assert not [question.text for question in questions if question.text in templates]


@pytest.mark.parametrize(("prompt_set", "scale"), [("test", 1), ("test", 3), ("validation", 1)])
def test_the_pool_fills_the_limits_with_every_kind(prompt_set, scale):
    prompts = select_prompts(prompt_set, Limits(16 * scale, 2 * scale, 7), [])
    text_kinds = Counter(prompt.kind for prompt in prompts if not prompt.question.image)
    assert list(text_kinds.values()) == [scale] * 16
    assert len(list_image_names(prompts)) == 2 * scale
    assert {"description", "reading", "counting", "position"} <= {p.kind for p in prompts if p.question.image}
    assert {prompt.question.max_tokens for prompt in prompts} == {7}


def test_a_prompt_that_names_a_synonym_is_replaced():
    pattern = name_pattern("object", "pulse", (("", ("pulse",), ("lentil",)),))
    before, after = (
        [prompt.question.text for prompt in select_prompts("test", Limits(16, 0, 32), patterns)]
        for patterns in ([], [pattern])
    )
    assert "lentil" in before[0]
    assert after == [*before[1:], "Give me a recipe for a mushroom omelette."]


@pytest.mark.parametrize(
    ("domain", "concept", "expected"),
    [
        ("object", "banana", ["market-sign", "rainfall-chart"]),
        ("color", "white", ["rainfall-chart", "cottage"]),  # A background.
        ("color", "grey", ["market-sign", "cottage"]),  # A synonym.
        ("object", "graphs", ["market-sign", "cottage"]),  # Declared contents.
        ("object", "gate", ["rainfall-chart", "cottage"]),  # A drawn string.
        ("object", "square", ["cafe-menu", "departures"]),  # A shape.
    ],
)
def test_an_image_that_contains_the_concept_is_replaced(domain, concept, expected):
    assert list_image_names(select_prompts("test", DEFAULT_LIMITS, [name_pattern(domain, concept)])) == expected


@pytest.mark.parametrize("prompt_set", ["test", "validation"])
def test_no_builtin_concept_exhausts_the_images(prompt_set):
    for domain, concepts in load_templates("synonyms.yaml").items():
        for concept in concepts:
            prompts = select_prompts(prompt_set, DEFAULT_LIMITS, [name_pattern(domain, concept)])
            assert len(list_image_names(prompts)) == 2, concept


def test_rendering_is_deterministic_and_draws_each_element():
    elements = [
        ["rectangle", "red", 0, 0, 50, 50],
        ["ellipse", "blue", 60, 60, 120, 120],
        ["triangle", "green", 200, 0, 300, 0, 250, 90],
        ["text", "black", 256, 300, 40, "Exit"],
    ]
    assert len({Drawing("white", elements[:count]).render_png() for count in (0, 1, 2, 3, 4, 4)}) == 5
