"""Writes recipe files into the working directory, and loads them."""

from pathlib import Path

from unlearn_plugins.config.loading import load_recipe


def write_file(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return Path(name).resolve()


def load_text(text, *overrides):
    return load_recipe([f"recipe={write_file('mine.yaml', text)}", *overrides])
