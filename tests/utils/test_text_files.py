"""Decoding of users' text files and of stored files."""

import pytest

from unlearn_plugins import UnlearnError
from unlearn_plugins.utils.text_files import read_json, read_lines, read_text, read_versioned

WESTERN_TEXTS = [
    "café",
    "é",
    "crème brûlée\n",
    "Größe,ñandú,São Paulo\n",
    "I can\u2019t say \u2013 “sorry”.\n",
    "Désolé, je ne peux pas répondre à ça.\n",
    "file_name,label\n" + "a/1.jpg,hat\n" * 2000 + "a/2.jpg,café\n" + "a/1.jpg,hat\n" * 300,
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input.txt"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", WESTERN_TEXTS, ids=lambda text: text[:12])
def test_excel_encodings_are_decoded(path, text, encoding):
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert read_text(path) == text


@pytest.mark.parametrize("text", ["", "°", "a,b\n" + "img/1.jpg,猫\n" * 9, "😀😀§§¶¶", "# coding: cp1252\nÃ©"])
def test_valid_utf8_is_never_decoded_as_another_encoding(path, text):
    path.write_text(text, encoding="utf-8")
    assert read_text(path) == text


def test_universal_newlines(path):
    path.write_bytes(b"a\r\nb\rc\nd")
    assert read_text(path) == "a\nb\nc\nd"


@pytest.mark.parametrize(
    "content",
    [b"\x89PNG\r\n\x1a\n\0\0\x81", "No.".encode("utf-16-le"), "кошка\nсобака\n".encode("cp1251")],  # noqa: RUF001
)
def test_unidentified_encoding_is_rejected(path, content):
    path.write_bytes(content)
    with pytest.raises(UnlearnError, match=r"input\.txt.*Save it as UTF-8"):
        read_text(path)


def test_stored_json_is_strict_utf8(path):
    path.write_text('{"format": 1, "name": "café"}', encoding="cp1252")
    assert read_json(path)["name"] == "café"
    with pytest.raises(UnlearnError, match="damaged"):
        read_versioned(path, 1)


@pytest.mark.parametrize("depth", [101, 500_000])
def test_json_depth_limit(path, depth):
    path.write_text("[" * 100 + "]" * 100)
    assert len(read_json(path)) == 1
    path.write_text("[" * depth + "]" * depth)
    with pytest.raises(UnlearnError, match="limit of 100 levels"):
        read_json(path)


def test_list_size_limit(path):
    path.write_bytes(b"a" * 10_000_001)
    with pytest.raises(UnlearnError, match="limit of 10 MB"):
        read_lines(path)


@pytest.mark.parametrize(("label", "encoding"), [("香蕉", "gbk"), ("바나나", "cp949"), ("банан", "cp1251")])
def test_another_code_page_among_ascii_paths_is_refused(tmp_path, label, encoding):
    (path := tmp_path / "labels.csv").write_text(f"my-photos/training/fruit/banana/0001.png,{label}\n" * 9, encoding)
    with pytest.raises(UnlearnError, match="Save it as UTF-8"):
        read_text(path)
