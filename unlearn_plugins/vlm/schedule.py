"""Selects the examples of each optimizer step, as a pure function of the seed, the epoch and the index."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched, cycle, islice
from pathlib import Path
from random import Random
from typing import Any

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.fact_pairing import pair_facts
from unlearn_plugins.datasets.facts import has_facts
from unlearn_plugins.datasets.images import ImageSource, LabelledImage
from unlearn_plugins.datasets.questions import (
    PAIRS_PER_IMAGE,
    Example,
    Question,
    Reply,
    count_pairs,
    get_own_or_templated_examples,
    remove_forgotten_pairs,
)
from unlearn_plugins.datasets.rehearsal import ReplyGenerator, add_rehearsal_pairs
from unlearn_plugins.datasets.replay import create_prompt_variation, use_base_answers
from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.vlm.model import VisionLanguageModel

TrainingSample = dict[str, Example]
"""The named examples that a method derives from one forget example and its paired retain example."""
_ExampleIndex = tuple[int, int]
"""The index of an image, and the index of one of its question-answer pairs."""
_PROBE_SEED_COUNT = 32


def schedule_steps(
    make_sample: Callable[[Example, Example, Random], TrainingSample],
    split: Split[Any],
    recipe: Recipe,
    model: VisionLanguageModel,
    generated_examples: Mapping[LabelledImage, list[Example]] | None = None,
) -> list[list[TrainingSample]]:
    """Return the samples of each step. An epoch uses every forget example once, so its last step may be short."""
    if has_facts(split):
        return _schedule_facts(make_sample, split, recipe)
    epochs = (_sample_index_pairs(split, recipe, epoch) for epoch in range(int(recipe.train.epochs)))
    steps = [step for pairs in epochs for step in batched(pairs, recipe.train.batch_size, strict=False)]

    def get_examples(images: list[LabelledImage]) -> list[list[Example]]:
        if generated_examples:
            return [generated_examples[image] for image in images]
        return get_own_or_templated_examples(remove_forgotten_pairs(images, split), split, recipe.seed)

    forget = get_examples(split.forget)
    retain_indices = sorted({image_index for step in steps for _, (image_index, _) in step})
    groups = get_examples([split.retain[image_index] for image_index in retain_indices])
    uses_base_answers = bool(recipe.train.replay) and not generated_examples and has_retain_term(make_sample, split)
    if uses_base_answers:
        groups = use_base_answers(groups, split, create_reply_generator(model, recipe, "Writing retain answers"))
    if recipe.train.rehearsal and uses_retain_examples(make_sample, split):
        generate_replies = create_reply_generator(model, recipe, "Writing rehearsal answers")
        groups = add_rehearsal_pairs(
            groups, split, recipe.seed, generate_replies, replaces_descriptions=uses_base_answers
        )
    retain = dict(zip(retain_indices, groups, strict=True))
    method_random, pair_random = Random(f"{recipe.seed}/method"), Random(f"{recipe.seed}/own pairs")
    vary_prompt = create_prompt_variation(recipe.seed)

    def get_forget_example(image_index: int, pair_index: int) -> Example:
        example = forget[image_index][pair_index]
        if uses_base_answers and model.chat.is_within_cutoff(varied := vary_prompt(example), recipe.train.cutoff):
            return varied
        return example

    def get_retain_example(image_index: int, pair_index: int) -> Example:
        """An image may have any number of user-supplied pairs, so those are sampled instead of indexed."""
        examples = retain[image_index]
        return pair_random.choice(examples) if split.retain[image_index].pairs else examples[pair_index]

    return [
        [
            make_sample(get_forget_example(*forget_index), get_retain_example(*retain_index), method_random)
            for forget_index, retain_index in step
        ]
        for step in steps
    ]


def uses_retain_examples(make_sample: Callable[[Example, Example, Random], TrainingSample], split: Split) -> bool:
    if not (split.forget and split.retain):
        return False
    forget, retain = _make_probe_pair(split)
    return any(example.image == retain.image for example in make_sample(forget, retain, Random(0)).values())


def has_retain_term(make_sample: Callable[[Example, Example, Random], TrainingSample], split: Split) -> bool:
    """Unlike `uses_retain_examples`, it also detects a retain example that is drawn at random or has another image.

    Rehearsal keeps the narrower test, so that a stored run resumes with the same examples.
    """
    if not (split.forget and split.retain):
        return False
    forget, retain = _make_probe_pair(split)
    return any(
        example.image == retain.image or (example.image != forget.image and example.answer == retain.answer)
        for seed in range(_PROBE_SEED_COUNT)
        for example in make_sample(forget, retain, Random(seed)).values()
    )


def create_reply_generator(model: VisionLanguageModel, recipe: Recipe, label: str) -> ReplyGenerator:
    def generate_replies(questions: Sequence[Question]) -> list[Reply]:
        model.prepare([question.image for question in questions], "Encoding retain images")
        return model.generate(questions, recipe.eval.batch_size, label)

    return generate_replies


def _schedule_facts(
    make_sample: Callable[[Example, Example, Random], TrainingSample], split: Split[Any], recipe: Recipe
) -> list[list[TrainingSample]]:
    random, epochs = Random(f"{recipe.seed}/method"), pair_facts(split, recipe.seed, groups_images=recipe.fast.packing)
    return [
        [make_sample(forget.example, retain.example, random) for forget, retain in step]
        for pairs in islice(epochs, int(recipe.train.epochs))
        for step in batched(pairs, recipe.train.batch_size, strict=False)
    ]


def _make_probe_pair(split: Split[Any]) -> tuple[Example, Example]:
    if has_facts(split):  # The callers tell the two apart by their images, which facts may lack or share.
        return (
            replace(split.forget[0], image=ImageSource(Path("forget"))).example,
            replace(split.retain[0], image=ImageSource(Path("retain"))).example,
        )
    (forget, *_), (retain, *_) = get_own_or_templated_examples([split.forget[0], split.retain[0]], split, seed=0)
    return forget, retain


def _sample_index_pairs(split: Split, recipe: Recipe, epoch: int) -> Iterator[tuple[_ExampleIndex, _ExampleIndex]]:
    """Yield an epoch's (forget, retain) indices. With `fast.packing`, the examples of an image are consecutive."""
    by_image = [[(index, pair) for pair in range(count_pairs(image))] for index, image in enumerate(split.forget)]
    groups = by_image if recipe.fast.packing else [[index] for indices in by_image for index in indices]
    for index in Random(f"{recipe.seed}/{epoch}").sample(range(len(groups)), len(groups)):
        random = Random(f"{recipe.seed}/{epoch}/{index}")
        if recipe.fast.packing:
            retain_index = random.randrange(len(split.retain))
            pair_indices = list(range(PAIRS_PER_IMAGE))
            if len(groups[index]) % PAIRS_PER_IMAGE:  # Otherwise the later template kinds would be undersampled.
                random.shuffle(pair_indices)
            yield from zip(groups[index], ((retain_index, pair) for pair in cycle(pair_indices)), strict=False)
        else:
            yield groups[index][0], divmod(random.randrange(len(split.retain) * PAIRS_PER_IMAGE), PAIRS_PER_IMAGE)
