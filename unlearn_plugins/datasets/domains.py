"""The question templates of each domain: built-in, from data/domains.yaml and data/leaks.yaml, and custom."""

from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from unlearn_plugins.config.schema import Options
from unlearn_plugins.datasets.concept_names import Synonyms
from unlearn_plugins.utils.text_files import data_file, read_text

CONCRETE_DOMAINS = ("object", "sport")
MAX_TEXT_LENGTH = 10_000

Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_LENGTH)]
PairKind = Literal["name", "describe", "confirm", "deny"]


class Domain(Options):
    concrete: bool
    subject: Text
    describe: Text
    discriminate: Text
    controls: tuple[Text, ...] = ()
    rehearsal: tuple[Text, ...] = ()
    training: dict[PairKind, Annotated[list[tuple[Text, Text]], Field(min_length=1)]]
    rephrased: Annotated[tuple[Text, ...], Field(min_length=1)]
    choice: Text
    prefilled: tuple[Text, Text]


@cache
def load_templates(name: str) -> dict[str, Any]:
    return yaml.load(read_text(data_file(name)), yaml.CSafeLoader)


@cache
def get_builtin_domains() -> dict[str, Domain]:
    return {
        name: Domain(concrete=name in CONCRETE_DOMAINS, **templates, **load_templates("leaks.yaml")[name])
        for name, templates in load_templates("domains.yaml").items()
    }


@dataclass(frozen=True)
class DomainConfig:
    """The contents of `dataset.domains` and `dataset.synonyms`, which extend the built-in domains and synonyms."""

    custom_domains: dict[str, Domain] = field(default_factory=dict)
    synonyms: Synonyms = ()

    @property
    def domains(self) -> dict[str, Domain]:
        return get_builtin_domains() | self.custom_domains
