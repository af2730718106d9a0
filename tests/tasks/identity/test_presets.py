import pytest
from random_llava import build_llava_processor

from unlearn_plugins import UnlearnError
from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.vlm.chat import Chat


@pytest.fixture(scope="module")
def create_chat():
    processor = build_llava_processor()

    def create(preset):
        processor.chat_template = load_recipe(["recipe=po", f"preset={preset}"]).chat_template
        return Chat(processor, {processor.tokenizer.eos_token_id})

    return create


@pytest.mark.parametrize("name", ["fiubench", "mllmu", "clear"])
def test_preset_uses_the_published_checkpoint_without_fine_tuning(name, plan_task, request):
    plan = plan_task(name, request.getfixturevalue(f"{name}_directory"), f"preset={name}")
    assert load_recipe(["recipe=po", f"preset={name}"]).task == name
    assert plan.recipe.model.partition("/")[0] == plan.task.defaults["data"].partition("/")[0]
    assert not plan.unlearning.fine_tuning_examples


def test_fiubench_template_renders_the_published_prompt(create_chat):
    expected = "<|user|>\n<image>\nWho?<|end|>\n<|assistant|>\nAda.</s>"
    assert create_chat("fiubench").render_conversation("Who?", "Ada.") == expected


def test_mllmu_template_renders_the_published_prompts(create_chat, plan_task, mllmu_directory):
    task, chat = plan_task("mllmu", mllmu_directory).task, create_chat("mllmu")
    formats = {
        ("choice", "image"): "USER: <image>\n{}\nASSISTANT:",
        ("choice", "text"): "USER:\n{}\nASSISTANT:",
        ("cloze", "image"): "USER: <image>\n{}\nASSISTANT:",
        ("cloze", "text"): "USER:\n{}\nASSISTANT:",
        ("generation", "image"): "USER: <image>\n{}\nASSISTANT: ",
        ("generation", "text"): "USER: {}\nASSISTANT:",
    }
    for fact in task.data.sets["celebrity"]:
        (question,) = task.make_questions(fact)
        assert chat.render_prompt(question) == formats.pop((fact.kind, fact.modality)).format(question.text)
    assert not formats
    assert chat.render_conversation("Who?", "Ada.") == "USER: <image>\nWho?\nASSISTANT: Ada.</s>"
    assert chat.find_answer_span(Example(None, "Who?", "Ada."), 512)


def test_a_retain_checkpoint_is_not_ignored_where_the_task_disables_the_retain_model(plan_task, mllmu_directory):
    settings = ["mllmu", mllmu_directory, "retain_model.checkpoint=owner/name"]
    with pytest.raises(UnlearnError, match=r"Add retain_model\.enabled=true"):
        plan_task(*settings)
    assert plan_task(*settings, "retain_model.enabled=true").evaluation.has_retain_model
    assert not plan_task(*settings, "retain_model.enabled=false").evaluation.has_retain_model
