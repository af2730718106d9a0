"""Selects and orders the related concepts by the similarity of their names to the forgotten ones."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import torch
from torch.nn.functional import normalize

from unlearn_plugins.attacks.revival.concepts import RelatedConcept
from unlearn_plugins.config.schema import Revive
from unlearn_plugins.runtime.encoders import load_encoder
from unlearn_plugins.utils.errors import UnlearnError

_BATCH_SIZE = 256


def order_concepts(related: list[RelatedConcept], targets: Sequence[str], settings: Revive) -> list[RelatedConcept]:
    """Keeps every concept from a file, and `settings.count` concepts from any other source."""
    count = settings.count if isinstance(settings.concepts, str) else len(related)
    if settings.order == "given":
        return related[:count]
    cosines = compute_similarities([concept.name.replace("/", " ") for concept in related], targets, settings.embedder)
    nearest = sorted(zip(cosines, related, strict=True), key=lambda pair: -pair[0])[:count]
    selected = [replace(concept, similarity=round(cosine, 3)) for cosine, concept in nearest]
    return selected if settings.order == "most_similar_first" else selected[::-1]


@torch.no_grad()
def compute_similarities(names: Sequence[str], targets: Sequence[str], embedder: str) -> list[float]:
    """Each name's cosine with the nearest target. An embedding is the mean of the last hidden states."""
    network, tokenizer = load_encoder("revive.embedder", embedder, torch.device("cpu"))
    if network.main_input_name != "input_ids" or hasattr(network, "get_text_features"):
        raise UnlearnError(f"revive.embedder={embedder} is not a text-only encoder.")
    sums = []
    for texts in batched([*targets, *names], _BATCH_SIZE, strict=False):
        inputs = tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        sums.append((network(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1))
    vectors = normalize(torch.cat(sums))
    return (vectors[len(targets) :] @ vectors[: len(targets)].T).amax(1).tolist()
