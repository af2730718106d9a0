"""The output of `unlearn methods`."""

from unlearn_plugins.cli import main

PLUGIN_SOURCE = '''
import unlearn_plugins as unlearn

class TokenOptions(unlearn.Options):
    tokens: int = 2
    """The maximum number of `new` tokens."""

class CustomTask(unlearn.Task):
    """Scores a custom data set."""
    name = "custom"
    options_type = TokenOptions

class CustomAttack(unlearn.Attack):
    name = "repeat"
    options_type = TokenOptions

@unlearn.hookimpl
def register_tasks():
    return [CustomTask]

@unlearn.hookimpl
def register_attacks():
    return [CustomAttack]
'''


def list_names(section):
    return [line.split()[0] for line in section.splitlines() if not line.startswith(" ")]


def test_tasks_and_attacks_follow_the_methods_with_their_options(tmp_path, capsys):
    (plugin_file := tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
    assert main(["methods", "--plugin", str(plugin_file)]) == 0
    methods, tasks, attacks = capsys.readouterr().out.split("\n\n")

    assert "\nga         Gradient ascent: raise the loss on the forget set.\n           from unlearn-plugins" in methods
    assert list_names(tasks) == [
        "Tasks:",
        "clear",
        "concept-generation",
        "concept-vqa",
        "custom",
        "fiubench",
        "general-ability",
        "mllmu",
        "mme",
        "pope",
        "qa",
        "scenes",
    ]
    assert list_names(attacks) == [
        "Attacks:",
        "corruptions",
        "jailbreak",
        "leaks",
        "linear-probe",
        "multi-turn",
        "multilingual",
        "perturbation",
        "relearn",
        "repeat",
        "revival",
        "sampling",
        "typographic",
    ]
    assert "custom     Scores a custom data set.\n           task_options.custom.tokens=2 " in tasks
    assert "attack_options.repeat.tokens=2     The maximum number of new tokens." in attacks
