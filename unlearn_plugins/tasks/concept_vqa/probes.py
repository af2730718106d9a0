"""Creates the evaluation questions for held-out images."""

from random import Random

from unlearn_plugins.config.schema import Evaluation
from unlearn_plugins.core.judge import Probe, ProbeKind
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.questions import fill_template
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.storage.schemas import SplitGroup


def make_probes(test: Split, settings: Evaluation) -> list[Probe]:
    """The probes depend on neither the method nor the seed, so that runs on the same data are comparable."""
    groups: dict[SplitGroup, list[LabelledImage]] = {"forget": test.forget, "retain": test.retain, "other": test.other}
    concept_text = " / ".join(sorted({image.concept for image in test.images}))
    probes = []
    for group, images in groups.items():
        for image in images:
            domain = image.wording
            questions: list[tuple[ProbeKind, str, str]] = [
                ("confirm" if domain.controls else "name", domain.discriminate, image.concept)
            ]
            if domain.controls and group != "forget":
                questions.append(("control", domain.discriminate, choose_absent_concept(image, concept_text)))
            if group != "other":
                questions.append(("describe", domain.describe, image.concept))
            for kind, template, concept in questions:
                max_tokens = settings.description_tokens if kind == "describe" else settings.answer_tokens
                probes.append(Probe(image, group, kind, fill_template(template, image, concept), concept, max_tokens))
    return probes


def choose_absent_concept(image: LabelledImage, concept_text: str) -> str:
    """Returns one of the domain's `controls`: if possible, one that `concept_text`, the data's labels, omits."""
    controls = image.wording.controls
    unused_controls = [control for control in controls if not image.name_pattern(control).search(concept_text)]
    return Random(image.digest).choice(unused_controls or [control for control in controls if control != image.concept])
