import pytest
from dataset_support import CONCEPTS_BY_DOMAIN, load_splits

from unlearn_plugins.config.schema import Evaluation
from unlearn_plugins.datasets.concept_names import name_pattern
from unlearn_plugins.datasets.domains import get_builtin_domains
from unlearn_plugins.datasets.questions import fill_template, make_templated_examples
from unlearn_plugins.tasks.concept_vqa.probes import make_probes


@pytest.mark.parametrize("domain", CONCEPTS_BY_DOMAIN)
def test_every_domain_yields_four_distinct_pairs_per_image(domain_directory, domain):
    target, *retain_concepts = CONCEPTS_BY_DOMAIN[domain]
    train, test = load_splits(domain_directory, f"{domain}/{target}")
    assert {image.label for image in train.retain} == {(domain, concept) for concept in retain_concepts}
    assert {image.domain for image in test.other} == set(CONCEPTS_BY_DOMAIN) - {domain}

    groups = make_templated_examples(train.images, train, seed=0)
    assert all(len({example.question for example in group}) == 4 for group in groups)
    assert len({example.question for group in groups for example in group}) > 12
    for example in (example for group in groups for example in group):
        assert name_pattern(*example.image.label).search(example.answer.lower())
        assert example.image.concept == target or not name_pattern(domain, target).search(
            f"{example.question} {example.answer}".lower()
        )

    questions = {probe.question for probe in make_probes(test, Evaluation())}
    templates = [question for kind in get_builtin_domains()[domain].training.values() for question, _ in kind]
    assert not questions & {
        fill_template(template, image, image.concept, target) for template in templates for image in train.images
    }


def test_questions_are_grammatical(domain_directory):
    questions = {probe.question for probe in make_probes(load_splits(domain_directory, "dress")[1], Evaluation())}
    assert {
        f"{prefix} in the image? Yes or no?" for prefix in ("Are there shoes", "Is there a dress", "Is there an orange")
    } < questions
