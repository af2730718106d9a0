import pytest
from recipe_support import load_text, write_file

from unlearn_plugins import UnlearnError
from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.datasets.custom_domains import read_name_mapping


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


NESTED_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 10))


OVERSIZED_DOCUMENTS = {
    "nodes": (NESTED_ALIASES, "100,000 nodes"),
    "characters": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 60}]", "5,000,000 characters"),
    "depth": ("a: " + "[" * 100_000 + "]" * 100_000, "32 levels"),
    "alias depth": ("a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 40)), "32 levels"),
    "cycle": ("a: &a [*a]", "contains it"),
    "bytes": ("#" * 5_000_001, "5 MB"),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("train:\n\tepochs: 2", "not tabs"),
        ("```yaml\nmethod: po\n```", "code fence"),
        ("a: !!bool x", "not valid YAML"),
    ],
)
def test_syntax_error_names_its_cause(text, expected):
    with pytest.raises(UnlearnError, match=expected):
        load_text(text)


@pytest.mark.parametrize("read_file", [read_name_mapping, lambda path: load_recipe({"recipe": path})])
@pytest.mark.parametrize("case", OVERSIZED_DOCUMENTS)
def test_yaml_limits(read_file, case):
    text, expected = OVERSIZED_DOCUMENTS[case]
    with pytest.raises(UnlearnError, match=expected):
        read_file(write_file("mine.yaml", text))
