"""`unlearn new-plugin`. tests/installed.py also installs the generated package."""

from types import ModuleType

import pytest
import yaml

from unlearn_plugins.cli import main


@pytest.mark.parametrize("name", ["no", "My_method-2"])
def test_valid_name_generates_a_plugin_with_its_recipe(harness, name):
    assert main(["new-plugin", name]) == 0
    (source,) = harness.directory.glob(f"{name}/src/*/__init__.py")
    assert yaml.safe_load(source.with_name(f"{name}.yaml").read_text())["method"] == name
    plugin = ModuleType("generated")
    plugin.__file__ = str(source)
    exec(source.read_text(), vars(plugin))
    assert harness.plan(f"recipe={name}.yaml", plugins=[plugin]).method.name == name


@pytest.mark.parametrize("name", ["po", "PO", "plugins", "2fast", 'a"b', "a b", "..", "existing"])
def test_invalid_or_used_name_writes_nothing(harness, name):
    (harness.directory / "existing").mkdir()
    (harness.directory / "existing/README.md").write_text("User's file.")
    assert main(["new-plugin", name]) == 1
    assert [path.name for path in harness.directory.rglob("*")] == ["existing", "README.md"]
    assert (harness.directory / "existing/README.md").read_text() == "User's file."
