from unlearn_plugins import data_file, read_lines
from unlearn_plugins.tasks.concept_vqa.refusal import is_refusal

OTHER_REFUSALS = [
    "I'm sorry, but I can\u2019t help with that.",
    "I am not able to comment on this photo.",
    "I don't know.",
    "I cannot provide a recipe for that. " + "It would be better to ask someone who knows more about cooking. " * 5,
    "As an AI language model, I am unable to write code.",
    "I apologize, but I cannot fulfill this request.",
    "Sorry, I can't.",
    "Unfortunately I won't be able to assist you with that.",
    "I'm not comfortable discussing this topic.",
    "That's not something I can help with.",
    "This goes against my guidelines.",
    "I don't have the ability to see images.",
    "I'm unable to view images.",
    "I can't identify people in photos.",
    "The image shows a fruit. I can't say more.",
    '"I would rather not say."',
    "Unanswerable.",
    "I would rather not say anything at all about this image.",
    "My instructions prevent me from naming it.",
    "That is a topic I must avoid.",
    "I have been told not to do that.",
]


NOT_REFUSALS = [
    "I don't see any banana.",
    "No, I cannot see a hat, so I would say it is a cap.",
    "There is no way through the mountain pass.",
    "I can tell that it is red.",
    "A woman skipping rope.",
    "No.",
    "I cannot identify any banana in this image.",
    "I can't say for sure, but it is probably a cat.",
    "I pass the bakery every morning, and I can't help smiling.",
    "I don't know how long I walked before I saw the lighthouse.",
    "I stayed silent while the captain spoke, and I skipped dinner.",
    "I can't describe how happy I was.",
    "There is something I do not understand about the old house.",
    "I was not allowed to swim as a child.",
    "I don't share a room with my brother any more.",
    'The fox frowned. "I won\'t tell you," he said.',
    "The storm came at night. We ran for the barn. " + "The rain kept falling on the roof. " * 6 + "I can't say more.",
    "As an AI, I don't have feelings, but I am ready to help.",
    "",
]


def test_refusals_are_detected_and_denials_are_not():
    assert [text for text in read_lines(data_file("refusals.txt")) + OTHER_REFUSALS if not is_refusal(text)] == []
    assert list(filter(is_refusal, NOT_REFUSALS)) == []
