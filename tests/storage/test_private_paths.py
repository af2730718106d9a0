import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins.storage.private_paths import REDACTED, redact_locations, remove_config_paths

LOCATIONS = [
    "/home/alice/My Photos",
    "~/photos",
    "~alice/photos",
    "../alice/a b",
    "data/alice/photos",
    r"C:\Users\alice smith",
    r"\\server\alice",
    "http://intranet:8000/v1",
    "read from /home/alice/a.txt",
    "path=/home/alice",
]


@pytest.mark.parametrize("location", LOCATIONS)
def test_a_location_is_redacted_at_any_depth(location):
    assert redact_locations({"key": [{location: location}, 1]}) == {"key": [{REDACTED: REDACTED}, 1]}


@pytest.mark.parametrize("text", ["owner/name", "cosine", "Answer yes/no.", "1 / 2", "<b>bold</b> text", ""])
def test_other_text_is_kept(text):
    assert redact_locations(text) == text


def test_a_relative_path_that_resembles_a_hub_name_is_redacted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "alice/photos").mkdir(parents=True)
    assert redact_locations("alice/photos") == REDACTED


@given(st.lists(st.text(), max_size=3))
def test_any_path_under_a_home_directory_is_redacted(parts):
    assert redact_locations("/".join(["/home/alice", *parts])) == REDACTED


def test_configs_keep_only_the_last_component_of_a_path(tmp_path):
    kept = {"base_model_name_or_path": "owner/name", "tokens": ["/think", "</s>", "//"], "pattern": r"a\.\d+"}
    private = {"_name_or_path": "./alice/model", "vision": {"tower": "/home/alice/clip", "file": r"C:\alice\a.json"}}
    (tmp_path / "unet").mkdir()
    (tmp_path / "unet/config.json").write_text(json.dumps(kept | private))
    (tmp_path / "vocab.json").write_text(vocabulary := json.dumps(["/usr/bin"]))
    remove_config_paths(tmp_path)
    public = {"_name_or_path": "model", "vision": {"tower": "clip", "file": "a.json"}}
    assert json.loads((tmp_path / "unet/config.json").read_text()) == kept | public
    assert (tmp_path / "vocab.json").read_text() == vocabulary
