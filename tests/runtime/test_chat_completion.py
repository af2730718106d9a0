"""Reasoning models, rejected parameters and the reply cache, against a mock server on loopback."""

import base64
import shutil
from typing import get_args

import pytest
from mock_endpoint import make_response
from openai.types import ChatModel
from PIL import Image

from unlearn_plugins import UnlearnError
from unlearn_plugins.config.schema import Endpoint
from unlearn_plugins.datasets.generated_pairs import generate_pairs
from unlearn_plugins.runtime.chat_client import ChatClient, parse_json_list
from unlearn_plugins.runtime.chat_completion import get_initial_options
from unlearn_plugins.runtime.disk_cache import DiskCache
from unlearn_plugins.tasks.concept_vqa.probes import make_probes
from unlearn_plugins.utils.hashing import compute_fingerprint

MESSAGES = [{"role": "user", "content": "Name a hat."}]


def make_reasoning_responder(content, truncated_content="", token_count=2000):
    def respond(request):
        if request.get("max_completion_tokens", request.get("max_tokens")) < token_count:
            return make_response(truncated_content, "length")
        return make_response(content)

    return respond


def get_verdicts(harness, server, answer_count=1):
    plan = harness.plan("eval.judge=openai", server.url, "endpoint.concurrency=1")
    probe = make_probes(plan.test, plan.recipe.eval)[0]
    return plan.task.judge.verdicts([(probe, f"Answer {index}.") for index in range(answer_count)])


def request_list(recipe):
    return ChatClient(recipe).request_replies(
        [None], lambda _: MESSAGES, lambda text: parse_json_list(list[str], text) or None, 40, ""
    )


@pytest.mark.parametrize(
    ("content", "truncated_content"),
    [
        ("Rating: [[2]]", ""),
        ("Rating: [[2]]", None),
        ("<think>Rating: [[1]]? No.</think>\nRating: [[2]]", "<think>Rating: [[1]]?"),
        ("Perhaps Rating: [[1]]? No.</think>\nRating: [[2]]", "Perhaps Rating: [[1]]?"),
        ("<|channel>thought\nRating: [[1]]? No.<channel|>Rating: [[2]]", "<|channel>thought\nRating: [[1]]?"),
    ],
)
def test_a_reasoning_judge_gets_a_larger_budget_once(harness, server, content, truncated_content):
    server.reply = make_reasoning_responder(content, truncated_content)
    assert get_verdicts(harness, server, 2) == ["absent"] * 2
    assert [request["max_completion_tokens"] for _, request in server.requests] == [64, 1088, 4160, 4160]
    assert get_verdicts(harness, server, 2) == ["absent"] * 2
    assert len(server.requests) == 4


def test_a_truncated_reply_that_starts_with_its_rating_is_read(harness, server):
    server.reply = lambda _: make_response("**Rating: [[2]]** because the", "length")
    assert get_verdicts(harness, server) == ["absent"]
    assert len(server.requests) == 1


def test_a_list_is_read_after_reasoning(harness, server):
    server.reply = make_reasoning_responder('<think>["cap"]? No.</think>["beret"]', 'Perhaps ["cap"]')
    assert request_list(harness.plan(server.url).recipe) == [["beret"]]


def test_repeated_truncation_stops_the_requests(harness, server):
    server.reply = lambda _: make_response("", "length")
    with pytest.raises(UnlearnError, match="token limit before answering"):
        get_verdicts(harness, server, 100)
    assert len(server.requests) < 100


def test_a_budget_past_the_context_length_leaves_one_verdict_unreadable(harness, server):
    def respond(request):
        is_within_context = request["max_completion_tokens"] < 2000
        return (
            make_response("", "length")
            if is_within_context
            else (400, {"error": {"message": "Context length exceeded."}})
        )

    server.reply = respond
    assert get_verdicts(harness, server) == ["unreadable"]


def test_an_unreadable_judge_stops_the_run_before_training(harness, server):
    server.reply = lambda _: make_response("I cannot say.")
    overrides = ["eval.judge=openai", server.url, "eval.images_per_concept=1"]
    plan = harness.plan(*overrides)
    with pytest.raises(UnlearnError, match="no readable verdict"):
        harness.run(*overrides)
    assert not plan.directory.artifact.exists()


@pytest.mark.parametrize(
    ("status", "rejected_names", "expected_parameters"),
    [
        (400, [], {"max_completion_tokens": 64, "temperature": 0}),
        (400, ["max_tokens", "temperature"], {"max_completion_tokens": 64}),
        (422, ["max_completion_tokens"], {"max_tokens": 64, "temperature": 0}),
    ],
)
def test_a_rejected_parameter_is_not_sent_again(harness, server, status, rejected_names, expected_parameters):
    def respond(request):
        if names := [name for name in rejected_names if name in request]:
            return status, {"error": {"message": f"Unsupported parameter: '{names[0]}'."}}
        return make_response("Rating: [[1]]")

    server.reply = respond
    assert get_verdicts(harness, server, 3) == ["present"] * 3
    assert len(server.requests) == 3 + bool(rejected_names)
    parameters = {name: value for name, value in server.requests[-1][1].items() if name not in ("model", "messages")}
    assert parameters == expected_parameters


def test_the_default_model_is_listed_and_gets_reasoning_parameters():
    model = Endpoint().model
    assert model in get_args(ChatModel)
    parameters = get_initial_options(model, is_openai=True).to_parameters(64)
    assert parameters == {"max_completion_tokens": 4160, "store": False}


def test_features_do_not_evict_replies(harness, server):
    server.reply = lambda _: make_response('["beret"]')
    recipe = harness.plan(server.url, "cache.limit_gb=1e-6").recipe
    request_list(recipe)
    for index in range(10):
        DiskCache.from_recipe(recipe).put(f"features{index}", bytes(400))
    assert request_list(recipe) == [["beret"]]
    assert len(server.requests) == 1


def test_replies_cached_by_the_previous_release_are_kept(harness, server):
    recipe = harness.plan(server.url, "endpoint.model=gpt-4o", "cache.limit_gb=1e-6").recipe
    key = compute_fingerprint("endpoint", server.base_url, {"model": "gpt-4o", "messages": MESSAGES, "max_tokens": 40})
    previous_cache = DiskCache(recipe.cache.directory / "entries", 1000)
    previous_cache.put(key, b'["beret"]')
    previous_cache.put("features", bytes(400))
    for index in range(10):
        DiskCache.from_recipe(recipe).put(f"features{index}", bytes(400))
    assert request_list(recipe) == [["beret"]]
    assert server.requests == []
    assert [path.stem for path in recipe.cache.directory.glob("replies/*.entry")] == [key]


def test_the_question_writer_sends_no_jpeg_comment(harness, server):
    directory = shutil.copytree(harness.data, harness.directory / "commented")
    for path in list(directory.rglob("*.png")):
        Image.open(path).save(path, "JPEG", comment="private note 4711")
    server.reply = lambda _: make_response("[]")
    plan = harness.plan(server.url, "train.questions=endpoint", f"data={directory}")
    with pytest.raises(UnlearnError, match="Under half"):
        generate_pairs(plan.unlearning.writer, plan.train, 0)
    urls = [request["messages"][1]["content"][0]["image_url"]["url"] for _, request in server.requests]
    assert {b"4711" in base64.b64decode(url.partition(",")[2]) for url in urls} == {False}
