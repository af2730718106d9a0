"""Distinguishes a list of labels, such as "hat, banana", from one label with synonyms, such as "tench, Tinca tinca"."""

import re
from collections import Counter
from collections.abc import Collection

from unlearn_plugins.datasets.concept_names import approximate_inflections, normalize_name

_LIST_SEPARATOR = re.compile(r"[;|\u3001]|,(?![ \d])|(?<!\d),(?=\d)")
_CONJUNCTION = re.compile(r"[,;|/+&]| (?:and|or|with) ")
_ARTICLE = re.compile(r"\A\s*(?:an?|the) ")


def split_label_lists(labels: Collection[str]) -> dict[str, list[str]]:
    """Maps each of a data set's distinct `labels` that is a list to its items.

    ", " separates items if all of them are labels too, or if at least half of the labels that contain it have an
    item of another label. ImageNet's synonyms rarely do. A line break separates items if one of them is a label too,
    and otherwise wraps one name.
    """
    items = {label: _split_items(re.sub("[,\n]", ";", label)) for label in labels}
    single_labels = {normalize_name(names[0]) for names in items.values() if len(names) == 1}
    counts = Counter(name for names in items.values() for name in set(map(normalize_name, names)))
    ambiguous = {label for label in labels if ", " in label and not _LIST_SEPARATOR.search(label)}
    overlap_count = sum(any(counts[normalize_name(name)] > 1 for name in items[label]) for label in ambiguous)
    wrapped = {label: [" ".join(label.split())] for label in labels if "\n" in label}
    return wrapped | {
        label: names
        for label, names in items.items()
        if (label in wrapped and any(counts[normalize_name(name)] > 1 for name in names))
        or _LIST_SEPARATOR.search(label)
        or (
            label in ambiguous
            and (2 * overlap_count >= len(ambiguous) or single_labels.issuperset(map(normalize_name, names)))
        )
    }


def _split_items(label: str) -> list[str]:
    return list(dict.fromkeys(item.strip() for item in _LIST_SEPARATOR.split(label) if item.strip()))


def includes_concept(label: str, concept: str, all_concepts: Collection[str]) -> bool:
    """Whether `label` lists `concept` among others, as "hat and banana" does. "hot dog" does not list "dog"."""
    forms = approximate_inflections(concept)
    items = _CONJUNCTION.split(label)
    if len(items) > 1 and any(not forms.isdisjoint([item.strip(), _ARTICLE.sub("", item).strip()]) for item in items):
        return True
    words = label.split()
    return len(words) > 1 and not forms.isdisjoint(words) and all(word in all_concepts for word in words)
