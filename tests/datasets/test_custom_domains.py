import shutil

import pytest
from support import read_records

from unlearn_plugins import (
    UnlearnError,
    make_table,
)
from unlearn_plugins.tasks.concept_vqa.lexical import LexicalJudge
from unlearn_plugins.tasks.concept_vqa.probes import make_probes

DOMAINS = """
Art_Style:
  concrete: false
  discriminate: Which {domain} is this?
  training:
    deny: [["Is it {other}?", No]]
object:
  discriminate: What is this, in {{one}} word?
"""


def test_custom_domains_are_used_in_prompts_and_tables(harness):
    directory = shutil.copytree(harness.data, harness.directory / "data")
    for split in ("train", "test"):
        (directory / split / "color").rename(directory / split / "art style")
    with pytest.raises(UnlearnError, match=r"list it in a dataset\.domains file"):
        harness.plan(f"data={directory}")
    (harness.directory / "domains.yaml").write_text(DOMAINS)
    run = harness.run(f"data={directory}", "dataset.domains=domains.yaml", "forget=red", "eval.leaks=true")
    questions = {answer["prompt"] for answer in read_records(run) if answer["kind"] != "describe"}
    assert questions == {"Which art style is this?", "What is this, in {one} word?"}
    assert all("art style" in record["prompt"] + record["start"] for record in read_records(run, "leaks"))
    assert "abstract" in make_table(run.path, by="kind", format="json").lower()


@pytest.mark.parametrize("text", ["Banana: [Yellow_Fruit]", "object:\n  banana, platano: yellow fruit, finger"])
def test_custom_synonyms_apply_only_to_their_run(harness, text):
    (harness.directory / "synonyms.yaml").write_text(text)
    custom_plan, default_plan = harness.plan("dataset.synonyms=synonyms.yaml"), harness.plan()
    for plan, expected in ((custom_plan, ["present", "present"]), (default_plan, ["neither", "present"])):
        probe = make_probes(plan.test, plan.recipe.eval)[1]
        assert LexicalJudge().verdicts([(probe, "Two yellow fruits."), (probe, "A plantain.")]) == expected
    assert custom_plan.unlearning.inputs != default_plan.unlearning.inputs


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("domains", "pet:\n  describe: Describe the {concept}.", "unsupported placeholder"),
        ("domains", "pet:\n  describe: A {subject.__class__}.", "unsupported placeholder"),
        ("domains", "pet:\n  describe: A { brace.", "unmatched brace"),
        ("domains", "pet:\n  discriminate: Is it {a_concept}?", "needs two `controls`"),
        ("domains", "pet:\n  descibe: Describe it.", "Did you mean 'pet.describe'"),
        ("domains", "pet:\n  like: objcet", "Did you mean 'object'"),
        ("domains", "pet:\nPet:", "line 2 has the duplicate key 'Pet'"),
        ("domains", "- pet", "must hold `name: ...` lines"),
        ("synonyms", "objcet:\n  hat: [cap]", "Did you mean 'object'"),
        ("synonyms", "hat: [[cap]]", "must have a list of words"),
    ],
)
def test_invalid_domain_and_synonym_files_are_rejected(harness, key, text, message):
    (harness.directory / "mine.yaml").write_text(text)
    with pytest.raises(UnlearnError, match=message):
        harness.plan(f"dataset.{key}=mine.yaml")
