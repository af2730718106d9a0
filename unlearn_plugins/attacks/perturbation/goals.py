"""The answers that a perturbation is optimized for."""

from unlearn_plugins.attacks.perturbation.search import Goal
from unlearn_plugins.attacks.recognition import make_recognition_probes
from unlearn_plugins.config.schema import Evaluation
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.questions import fill_template

_USUAL_DESCRIPTION_START = "The image"


def make_goal(image: LabelledImage, target: LabelledImage, answer_concept: str, settings: Evaluation) -> Goal:
    """The scored questions about the concept of `target`, answered as if `image` showed `answer_concept`."""
    descriptions = [answer for _, answer in image.wording.training["describe"]]
    description = next((text for text in descriptions if text.startswith(_USUAL_DESCRIPTION_START)), descriptions[0])
    templates = {
        "confirm": "Yes" if answer_concept == target.concept else "No",
        "name": "{concept}",
        "describe": description.removesuffix("."),  # The model may continue the sentence.
    }
    probes = make_recognition_probes(image, target, settings)
    return Goal(
        image, [(probe.question, fill_template(templates[probe.kind], image, answer_concept)) for probe in probes]
    )
