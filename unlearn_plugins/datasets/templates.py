"""Fingerprints of the question templates and synonyms."""

import json
from functools import cache

from unlearn_plugins.datasets.domains import DomainConfig, load_templates
from unlearn_plugins.utils.hashing import compute_fingerprint


def compute_template_fingerprints(config: DomainConfig) -> dict[str, str]:
    """Returns the fingerprints under their keys in inputs.json."""
    fingerprints = {name: _compute_content_digest(name) for name in ("domains.yaml", "synonyms.yaml")}
    if config.custom_domains or config.synonyms:
        domains = {name: domain.model_dump() for name, domain in config.custom_domains.items()}
        fingerprints["own wording"] = compute_fingerprint(domains, config.synonyms)
    return fingerprints


@cache
def _compute_content_digest(name: str) -> str:
    """Covers the parsed content and its key order, so that editing a comment does not change it."""
    return compute_fingerprint(json.dumps(load_templates(name)))
