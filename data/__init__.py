"""Refusals, questions and synonyms."""
