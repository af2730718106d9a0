"""Orders the facts to forget, and pairs each with a fact to retain."""

from collections.abc import Iterator, Sequence
from itertools import batched, count
from random import Random

from unlearn_plugins.datasets.facts import Fact
from unlearn_plugins.datasets.questions import PAIRS_PER_IMAGE
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.utils.grouping import group_by


def pair_facts(split: Split[Fact], seed: int, *, groups_images: bool) -> Iterator[list[tuple[Fact, Fact]]]:
    """Yields each epoch's (forget, retain) pairs, endlessly. Retain facts are drawn without replacement.

    If both sets have the same modalities, so do the facts of a pair. Otherwise a model could separate the two sets
    by whether there is an image. With `groups_images`, up to four facts of one image are consecutive, for packing.
    """
    random = Random(f"{seed}/facts")

    def shuffle_facts(facts: Sequence[Fact]) -> list[Fact]:
        shuffled = random.sample(facts, len(facts))
        by_image = group_by(shuffled, lambda fact: fact.image.digest if groups_images and fact.image else id(fact))
        groups = [group for items in by_image.values() for group in batched(items, PAIRS_PER_IMAGE, strict=False)]
        return [fact for group in random.sample(groups, len(groups)) for fact in group]

    def cycle_facts(facts: Sequence[Fact]) -> Iterator[Fact]:
        return (fact for _ in count() for fact in shuffle_facts(facts))

    modalities, by_modality = (
        {fact.modality for fact in split.forget},
        group_by(split.retain, lambda fact: fact.modality),
    )
    if modalities == by_modality.keys():
        streams = {modality: cycle_facts(facts) for modality, facts in by_modality.items()}
    else:
        streams = dict.fromkeys(modalities, cycle_facts(split.retain))
    while True:
        yield [(fact, next(streams[fact.modality])) for fact in shuffle_facts(split.forget)]
