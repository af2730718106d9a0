import pytest
from support import build_plain_inputs

from unlearn_plugins import Example, UnlearnError


@pytest.fixture
def encoding_inputs(harness):
    plan, model = harness.load()
    image = plan.train.forget[0]
    return model, model.features[image].tokens, Example(image, "What is it?", "It shows a banana.")


def decode_labels(model, tokens):
    return model.processor.tokenizer.decode([tokens.ids[index] for index in tokens.scored_indices])


def test_only_the_answer_and_its_end_token_are_labels(encoding_inputs):
    model, image_tokens, example = encoding_inputs
    tokens = model.chat.encode_example(image_tokens, example, 512)
    expected = build_plain_inputs(model.processor, example.image, example.question, example.answer)["input_ids"][0]
    assert decode_labels(model, tokens) == " It shows a banana.<end_of_utterance>"
    assert tokens.ids == expected[:-1].tolist()  # The template ends with a newline.


def test_scoring_the_prompt_excludes_the_image(encoding_inputs):
    model, image_tokens, example = encoding_inputs
    tokens = model.chat.encode_example(image_tokens, example.with_prompt_scored(), 512)
    expected = "User:What is it?<end_of_utterance>\nAssistant: It shows a banana.<end_of_utterance>"
    assert decode_labels(model, tokens) == expected


def test_the_cutoff_counts_text_tokens_only(encoding_inputs):
    model, image_tokens, example = encoding_inputs
    untruncated = model.chat.encode_example(image_tokens, example, 512)
    text_token_count = len(untruncated.ids) - len(image_tokens)
    assert text_token_count < len(image_tokens)
    assert model.chat.encode_example(image_tokens, example, text_token_count) == untruncated
    assert model.chat.encode_example(image_tokens, example, text_token_count - 2).ids == untruncated.ids[:-2]
    with pytest.raises(UnlearnError, match="no tokens for an answer"):
        model.chat.encode_example(image_tokens, example, text_token_count - len(untruncated.scored_indices))


def test_control_tokens_in_users_text_stay_text(encoding_inputs):
    model, image_tokens, example = encoding_inputs
    with_control_tokens = Example(example.image, "Is <image> a tag?", "Yes<end_of_utterance> it is.")
    tokens = model.chat.encode_example(image_tokens, with_control_tokens, 512)
    assert tokens.ids.count(model.network.config.image_token_id) == 64
    assert decode_labels(model, tokens).replace("\u200b", "") == " Yes<end_of_utterance> it is.<end_of_utterance>"
