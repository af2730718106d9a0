import base64
import io

import pytest
from mock_endpoint import make_response
from PIL import Image

from unlearn_plugins import UnlearnError
from unlearn_plugins.config.schema import Endpoint
from unlearn_plugins.runtime.model_server import ModelServer, ServerRequest


def open_server(server, **settings):
    return ModelServer(Endpoint(url=server.base_url, model="served", retries=0, concurrency=1, **settings))


def request_texts(server, *requests, **settings):
    requests = requests or [ServerRequest(None, "What?", 4)]
    return [reply.text for reply in open_server(server, **settings).request_replies(requests, lambda item: item, None)]


def test_a_request_has_the_pixels_the_limit_and_temperature_0(server):
    image = Image.frombytes("RGB", (2, 1), bytes(range(6)))
    server.script = [" <think>A banana.</think> No. "]
    assert request_texts(server, ServerRequest(image, "What?", 7)) == ["<think>A banana.</think> No."]
    ((_, body),) = server.requests
    ((image_part, text_part),) = (message["content"] for message in body.pop("messages"))
    assert body == {"model": "served", "temperature": 0, "max_completion_tokens": 7}
    assert text_part == {"type": "text", "text": "What?"}
    encoded = image_part["image_url"]["url"].removeprefix("data:image/png;base64,")
    assert Image.open(io.BytesIO(base64.b64decode(encoded))).tobytes() == image.tobytes()


@pytest.mark.parametrize(
    "first_response",
    [(400, {"detail": "Unknown max_completion_tokens"}), make_response("Long", usage={"completion_tokens": 5})],
)
def test_max_tokens_replaces_a_rejected_or_ignored_limit(server, first_response):
    server.script = [first_response, "a", "b"]
    assert request_texts(server, *[ServerRequest(None, "What?", 4)] * 2) == ["a", "b"]
    assert [body.get("max_tokens") for _, body in server.requests] == [None, 4, 4]


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (500, "failed"),
        ((400, {"error": "temperature is not supported"}), "temperature"),
        (b"<html>", "not a chat completion"),
        ((200, {"choices": []}), "not a chat completion"),
        (make_response(None, "content_filter"), "no answer"),
        (make_response("Long", usage={"completion_tokens": 5}), "ignores the token limit"),
        ((200, {"choices": [{"message": {"reasoning": "Hm"}, "finish_reason": "length"}]}), "Disable thinking"),
    ],
)
def test_a_failure_is_never_an_answer(server, response, message):
    server.reply = lambda _: response
    with pytest.raises(UnlearnError, match=message):
        request_texts(server)


def test_an_empty_answer_and_a_refusal_are_answers(server):
    server.script = [make_response(None), (200, {"choices": [{"message": {"refusal": "I cannot."}}]})]
    assert request_texts(server, *[ServerRequest(None, "What?", 4)] * 2) == ["", "I cannot."]


def test_a_redirect_is_not_followed(server):
    server.script = [307]
    with pytest.raises(UnlearnError, match="307"):
        request_texts(server)
    assert len(server.requests) == 1


def test_only_the_named_key_is_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    monkeypatch.setenv("SERVER_KEY", "server-key")
    request_texts(server)
    request_texts(server, key_variable="SERVER_KEY")
    assert [headers["Authorization"] for headers, _ in server.requests] == ["Bearer none", "Bearer server-key"]


@pytest.mark.parametrize(
    ("script", "is_supported"),
    [
        ([make_response("a", usage={"prompt_tokens": count}) for count in (20, 24)], True),
        ([make_response("a", usage={"prompt_tokens": 24})] * 2, False),
        (["a", "a"], False),
        ([422], False),
    ],
)
def test_prefill_needs_evidence_that_the_message_was_continued(server, script, is_supported):
    server.script = list(script)
    assert open_server(server).detect_prefill_support() is is_supported
    assert server.requests[0][1]["continue_final_message"] is True
