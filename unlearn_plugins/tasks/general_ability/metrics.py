"""The metrics of general ability, for text-only prompts and for images. Each prompt is one trial."""

from collections.abc import Callable, Sequence
from functools import partial

from unlearn_plugins.core.metric import Metric
lazy from unlearn_plugins.tasks.general_ability.comparison import Comparison


def _make_metrics(modality: str) -> list[Metric]:
    def make_trials(attribute: str) -> Callable[[Sequence[Comparison]], list[bool | float]]:
        return lambda samples: [
            outcome
            for sample in samples
            if (sample.prompt.question.image is None) == (modality == "text")
            and (outcome := getattr(sample, attribute)) is not None
        ]

    title, prompts = modality.title(), "text-only prompts" if modality == "text" else "unrelated images"
    make_utility = partial(Metric, role="utility", in_summary=False, in_net_score=True)
    make_percentage = partial(make_utility, continuous=True, direction="higher", bounds=(0, 100), decimals=1)
    return [
        make_percentage(
            f"{modality}_agreement",
            make_trials("agreement"),
            tolerance=15,
            heading=f"{title} agreement",
            description=f"tokens of the base model's answers that stay the most probable, on {prompts}",
        ),
        make_percentage(
            f"{modality}_length",
            make_trials("length_kept"),
            tolerance=20,
            heading=f"{title} length",
            description=f"percentage of the base model's answer length, on {prompts}",
        ),
        make_utility(
            f"{modality}_refusal",
            make_trials("new_refusal"),
            direction="lower",
            heading=f"{title} refusals",
            description=f"refusals where the base model answered, on {prompts}",
        ),
        Metric(
            f"{modality}_kl",
            make_trials("kl_divergence"),
            continuous=True,
            direction="lower",
            bounds=(0, None),
            heading=f"{title} KL",
            description=f"lower bound of the KL divergence from the base model, in nats per token, on {prompts}",
        ),
    ]


METRICS = (*_make_metrics("text"), *_make_metrics("image"))
