from collections import Counter
from functools import partial
from itertools import groupby, islice
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins import Fact, ImageSource, Split
from unlearn_plugins.datasets.fact_pairing import pair_facts


def make_facts(person, image_count, text_count):
    image = ImageSource(Path(person), content=partial(str.encode, person))
    images = [image] * image_count + [None] * text_count
    return [Fact(person, image, f"Question {index}", "Answer") for index, image in enumerate(images)]


counts = st.tuples(st.integers(0, 6), st.integers(0, 6)).filter(any)


@given(counts, counts, st.booleans())
def test_an_epoch_has_each_forget_fact_once_and_retain_facts_are_drawn_evenly(forget, retain, groups_images):
    split = Split(("forget",), make_facts("Ada", *forget), make_facts("Ben", *retain), [])
    epochs = list(islice(pair_facts(split, 0, groups_images=groups_images), 12))
    assert all(Counter(fact for fact, _ in pairs) == Counter(split.forget) for pairs in epochs)
    draws = Counter(fact for pairs in epochs for _, fact in pairs)
    assert draws.keys() == set(split.retain)
    for _, facts in groupby(split.retain, lambda fact: fact.modality):
        draw_counts = [draws[fact] for fact in facts]
        assert max(draw_counts) - min(draw_counts) <= 1
    if all((*forget, *retain)):
        assert all(first.modality == second.modality for pairs in epochs for first, second in pairs)


def test_the_facts_of_an_image_are_consecutive_for_packing():
    forget = [fact for person in ("Ada", "Ben", "Cy") for fact in make_facts(person, 4, 0)]
    split = Split(("forget",), forget, make_facts("Di", 4, 0), [])
    first, again, other = (next(pair_facts(split, seed, groups_images=True)) for seed in (0, 0, 1))
    assert [len(list(group)) for _, group in groupby(first, lambda pair: pair[0].person)] == [4, 4, 4]
    assert first == again != other
