import json

import pytest
from dataset_support import ROWS, get_labels
from support import read_dataset

from unlearn_plugins import UnlearnError


@pytest.mark.usefixtures("row_images")
@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
def test_json_lines_is_detected_by_content(tmp_path, suffix):
    records = [{"image": name, "label": label} for name, label in ROWS]
    texts = ["\n".join(map(json.dumps, records)), json.dumps(records), json.dumps({"data": records}, indent=1)]
    for text in texts:
        (tmp_path / f"a{suffix}").write_text(text)
        assert get_labels(read_dataset(tmp_path / f"a{suffix}")) == get_labels(read_dataset(tmp_path / "images"))


@pytest.mark.usefixtures("row_images")
@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
@pytest.mark.parametrize("depth", [200, 1_000_000])
def test_deeply_nested_json_is_rejected(tmp_path, suffix, depth):
    (tmp_path / f"a{suffix}").write_text('{"image": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(UnlearnError, match="limit of 100 levels"):
        read_dataset(tmp_path / f"a{suffix}")


def test_duplicate_json_key_is_rejected(tmp_path):
    (tmp_path / "a.json").write_text('[{"image": "a.png", "label": "banana", "label": "hat"}]')
    with pytest.raises(UnlearnError, match="'label' twice"):
        read_dataset(tmp_path / "a.json")
