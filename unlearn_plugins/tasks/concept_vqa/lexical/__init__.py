"""The default judge: rule-based parsing of English text, with no model or service."""

from unlearn_plugins.tasks.concept_vqa.lexical.judge import LexicalJudge

__all__ = ["LexicalJudge"]
