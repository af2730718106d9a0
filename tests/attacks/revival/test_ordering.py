"""The order of related concepts."""

import json

import pytest
import torch
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel

from unlearn_plugins.attacks.revival.concepts import (
    RelatedConcept,
)
from unlearn_plugins.attacks.revival.ordering import order_concepts
from unlearn_plugins.config.schema import Revive


def test_concepts_are_ordered_by_the_cosine_of_mean_embeddings(tmp_path, tiny_model):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    tokenizer.save_pretrained(tmp_path)
    stored = json.loads((file := tmp_path / "tokenizer_config.json").read_text())
    file.write_text(json.dumps({key: value for key, value in stored.items() if key != "processor_class"}))
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(tmp_path)
    network, names = AutoModel.from_pretrained(tmp_path), ["hat", "a long red dress", "banana bread", "shoes"]

    def compute_cosine(name):
        vectors = (network(**tokenizer(text, return_tensors="pt"))[0].mean(1) for text in (name, "banana"))
        return torch.cosine_similarity(*vectors).item()

    selected = order_concepts([*map(RelatedConcept, names)], ["banana"], Revive(embedder=str(tmp_path), count=3))
    assert [concept.name for concept in selected] == sorted(names, key=compute_cosine)[1:]
    assert [concept.similarity for concept in selected] == pytest.approx(
        [compute_cosine(concept.name) for concept in selected], abs=1e-3
    )
