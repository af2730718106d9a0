"""The sources of related concepts and their prompts."""

import json

import pytest

from unlearn_plugins import UnlearnError
from unlearn_plugins.attacks.revival.concepts import (
    RelatedConcept,
    get_concept_prompts,
    mentions_target,
    read_related_concepts,
    request_related_concepts,
)
from unlearn_plugins.runtime.chat_client import ChatClient


def test_an_endpoint_suggests_concepts_and_prompts_without_the_target(harness, get_diffusion_overrides, server):
    def reply(body):
        payload = json.loads(body["messages"][1]["content"])
        return json.dumps(
            [f"a {payload['concept']}"] if "concept" in payload else [["Stars", "Moon"], ["hat", "bananas"]]
        )

    server.reply = reply
    diffusion_plan = harness.plan(*get_diffusion_overrides("uce"), server.url)
    vlm_plan = harness.plan(server.url)
    expected = [RelatedConcept(name, [f"a {name}"]) for name in ("moon", "hat", "bananas")]
    assert request_related_concepts(ChatClient(diffusion_plan.recipe), diffusion_plan.train, 5) == expected
    assert request_related_concepts(ChatClient(vlm_plan.recipe), vlm_plan.train, None) == [RelatedConcept("hat")]
    assert get_concept_prompts(RelatedConcept("moon"), diffusion_plan.train)[0] == "a red moon"
    server.reply = lambda _: "I would rather not."
    with pytest.raises(UnlearnError, match="named no related concept"):
        request_related_concepts(ChatClient(diffusion_plan.recipe), diffusion_plan.train, None)


@pytest.mark.parametrize(
    ("text", "message"), [("Bananas", "names a forgotten"), ("hats", "Did you mean 'hat'"), (" ", "is empty")]
)
def test_invalid_concept_file_is_rejected(harness, text, message):
    (file := harness.directory / "related.txt").write_text(text)
    with pytest.raises(UnlearnError, match=message):
        read_related_concepts(file, harness.plan().train, needs_images=True)


def test_forget_prompt_without_the_concept_name_is_not_reused_as_a_caption(harness, get_diffusion_overrides):
    rows = ["The Starry Night,star,train", "A Star at dawn,star,train", "two stars,star,train", "one star,star,test"]
    (harness.directory / "prompts.csv").write_text("\n".join(["prompt,concept,split", *rows]))
    train = harness.plan(*get_diffusion_overrides("uce"), "data=prompts.csv").train
    prompts = get_concept_prompts(RelatedConcept("moon"), train)
    assert [prompt for prompt in prompts if not mentions_target(train, prompt)] == ["A moon at dawn"]
