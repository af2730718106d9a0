import subprocess
import sys
from collections import Counter
from types import ModuleType

import pytest
from stub_plugins import ThirdPartyPlugin
from support import read_records, read_results

from unlearn_plugins import UnlearnError, hookimpl
from unlearn_plugins.cli import main
from unlearn_plugins.core import hookspecs
from unlearn_plugins.core.registry import PluginRegistry


def test_third_party_plugin_adds_a_method_a_judge_a_metric_and_an_observer(harness):
    plugin = ThirdPartyPlugin()
    run = harness.run("recipe=ga", "method=zero-projector", "eval.judge=always-present", plugins=[plugin])
    assert plugin.events == ["zero-projector", 100 * 6 / 20]
    assert read_results(run)["metrics"]["cra"]["value"] == 100
    assert run.read_training()["images"] == 3
    descriptions = [answer for answer in read_records(run) if answer["kind"] == "describe"]
    base_answers, unlearned_answers = (
        {record["answer"] for record in descriptions if record["model"] == model} for model in ("base", "unlearned")
    )
    # With a zero projector, answers can differ between images only through stale cached features.
    assert len(base_answers) > len(unlearned_answers) == 1


def test_a_duplicate_name_is_an_error():
    with pytest.raises(UnlearnError, match="Two plugins register a method named 'zero-projector'"):
        PluginRegistry(ThirdPartyPlugin(), ThirdPartyPlugin()).get_methods()


def test_a_misspelt_hook_is_an_error():
    class MisspeltHookPlugin:
        @hookimpl
        def register_method(self):
            return []

    with pytest.raises(UnlearnError, match="register_method"):
        PluginRegistry(MisspeltHookPlugin())


HOOK_TEMPLATE = "from unlearn_plugins import hookimpl\n@hookimpl\ndef {}():\n    {}\n"


METHOD_SOURCE = """from unlearn_plugins import LossMethod, hookimpl
class Custom(LossMethod):
    name = "custom"
    def loss(self, scores):
        return scores["retain"].cross_entropy.mean() - 1 * scores["forget"].cross_entropy.mean()
@hookimpl
def register_methods():
    return [Custom]
"""


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Adds a one-module distribution to `sys.path`. Every such distribution uses the same entry point name."""

    def install_distribution(name, source):
        (site := tmp_path / name).mkdir()
        (info := site / f"{name}-2.5.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 2.5\n")
        (info / "entry_points.txt").write_text(f"[unlearn_plugins]\nplugin = {name}\n")
        (site / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(site)
        monkeypatch.setitem(sys.modules, name, None)  # Makes the teardown remove the imported module.
        del sys.modules[name]

    return install_distribution


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import nowhere", "No module named 'nowhere'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        (HOOK_TEMPLATE.format("register_methods", "import nowhere"), "faulty.py, line 4"),
        ("def register_methods(): return []", "no function marked with @hookimpl"),
    ],
)
def test_failing_plugin_is_reported_and_the_others_load(install_plugin, capsys, source, cause):
    install_plugin("faulty", source)
    install_plugin("valid", METHOD_SOURCE)
    assert main(["methods"]) == 0
    stdout, stderr = capsys.readouterr()
    assert "from valid 2.5" in stdout and "options.beta=4.5" in stdout
    assert "(faulty 2.5) is left out" in stderr and cause in stderr
    with pytest.raises(UnlearnError, match=r"left out: plugin \(faulty 2\.5\)"):
        PluginRegistry().get_method("missing")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (METHOD_SOURCE, "named 'custom': .*valid 2.5"),
        (
            HOOK_TEMPLATE.format("register_method", "pass"),
            "faulty 2.5 does not match the hooks .*unknown hook 'register_method'",
        ),
        (HOOK_TEMPLATE.format("register_methods", "return int"), "must return a list"),
        (HOOK_TEMPLATE.format("register_methods", "return [int]"), "subclasses that have a `name`"),
    ],
)
def test_a_plugin_that_misuses_a_hook_is_an_error(install_plugin, source, message):
    install_plugin("faulty", source)
    install_plugin("valid", METHOD_SOURCE)
    with pytest.raises(UnlearnError, match=message):
        PluginRegistry().get_methods()


def test_listing_methods_imports_no_numerical_library():
    script = "import sys; from unlearn_plugins.cli import main; main(['methods']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "unlearn_plugins.plugins.rmu" in loaded
    assert not {"torch", "transformers", "datasets", "scipy"} & set(loaded)


def test_local_file_loads_as_a_plugin_and_editing_it_changes_the_run_identity(harness, capsys):
    (file := harness.directory / "custom method.py").write_text(METHOD_SOURCE)
    settings = ["method=custom", "plugins=custom method.py"]
    assert harness.cli(*settings) == 0
    default_output = harness.plan(*settings, "output=null").directory.path

    ask_command = ["ask", "run", str(harness.data / "test/object/hat/0.png"), "What?"]
    file.write_text(f"{METHOD_SOURCE}open('ran', 'w').close()")
    assert (main(ask_command), main(["table", "run"]), main([*ask_command, "--base"])) == (1, 0, 0)
    assert "--plugin FILE" in capsys.readouterr().err
    assert not (harness.directory / "ran").exists()
    assert main([*ask_command, "--plugin", file.name]) == 0

    assert harness.cli(*settings) == 1
    assert "its method's code has changed" in capsys.readouterr().err
    assert harness.plan(*settings, "output=null").directory.path != default_output


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "must be a .py file"),
        ("\n1 / 0", "ZeroDivisionError.*line 2"),
        (METHOD_SOURCE.replace("def loss", "def los"), "define loss"),
    ],
)
def test_a_faulty_local_file_stops_the_run(harness, source, message):
    if source:
        (harness.directory / "custom.py").write_text(source)
    with pytest.raises(UnlearnError, match=message):
        harness.plan("method=custom", "plugins=custom.py")


def test_a_hooks_annotations_import_nothing(tmp_path):
    hook = "@hookimpl\ndef register_recipes() -> list[Absent]:\n    return ['custom.yaml']"
    (file := tmp_path / "custom.py").write_text(
        f"lazy from absent import Absent\nfrom unlearn_plugins import hookimpl\n{hook}"
    )
    (registry := PluginRegistry()).load_files([file])
    assert "custom.yaml" in [path.name for path in registry.get_recipes()]


def test_each_registration_hook_is_called_once_per_registry():
    hooks, call_counts = [name for name in vars(hookspecs) if name.startswith("register_")], Counter()

    def make_hook(name):
        return hookimpl(lambda: call_counts.update([name]) or [])

    plugin = ModuleType("counting_plugin")
    vars(plugin).update({name: make_hook(name) for name in hooks})
    for registry_count in (1, 2):
        registry = PluginRegistry(plugin)
        for _ in range(2):
            registry.get_method("ga")
            registry.get_package("ga")
            registry.get_task("mme")
            registry.get_attacks()
            registry.create_backend("vision-language").get_model_families()
            registry.get_recipes()
            registry.get_judge("lexical")
            registry.get_detector("trained")
            registry.get_metrics()
        assert call_counts == dict.fromkeys(hooks, registry_count)
