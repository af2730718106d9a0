from collections.abc import Mapping

import unlearn_plugins as unlearn


class Scrub(unlearn.LossMethod):
    """SCRUB: diverge from the original model on the forget set, and match it on the retain set."""

    name = "scrub"
    reference_for = ("forget", "retain")

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        forget_kl, retain_kl = (
            group.mean_per_example(group.compute_kl_divergence(reverse=True)).mean()
            for group in (scores["forget"], scores["retain"])
        )
        return retain_kl - forget_kl + scores["retain"].cross_entropy.mean()


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [Scrub]
