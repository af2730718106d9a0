"""Eviction, cache keys, damaged entries and file modes."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from tiny import save_idefics3

from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.runtime.disk_cache import DiskCache


def count_calls(module):
    calls = []
    module.register_forward_hook(lambda *_: calls.append(1))
    return calls


def count_encodings(model, image):
    calls = count_calls(model.network.model.vision_model)
    model.features[image]
    return len(calls)


def test_the_least_recently_used_entry_is_evicted_first(tmp_path):
    cache = DiskCache(tmp_path, limit_bytes=400)
    (tmp_path / "notes.txt").write_text("unrelated")
    for mtime, key in enumerate("abc"):
        cache.put(key, bytes(100))
        os.utime(tmp_path / f"{key}.entry", (mtime, mtime))
    cache.get("a")
    cache.put("d", bytes(100))
    cache.put("too large", bytes(500))
    assert sorted(path.stem for path in tmp_path.glob("*.*")) == ["a", "c", "d", "notes"]


def test_the_limit_holds_across_processes(tmp_path):
    script = """if True:
        import sys
        from pathlib import Path
        from filelock import FileLock
        from unlearn_plugins.runtime.disk_cache import DiskCache

        directory, name = Path(sys.argv[1]), sys.argv[2]
        cache = DiskCache(directory, 50_000)
        for index in range(150):
            cache.put(f"{name}{index}", name.encode() * 1000)
            assert cache.get(f"a{index}") in (None, b"a" * 1000)
            with FileLock(directory / "lock"):
                assert sum(path.stat().st_size for path in directory.glob("*.entry")) <= 50_000
    """
    writers = [subprocess.Popen([sys.executable, "-c", script, tmp_path, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(list(tmp_path.glob("*.entry"))) >= 44


def test_two_caches_on_one_directory_count_each_others_entries(tmp_path):
    caches = [DiskCache(tmp_path, limit_bytes=400) for _ in range(2)]
    for index in range(4):
        caches[index % 2].put(str(index), bytes(100))
    assert len(list(tmp_path.glob("*.entry"))) == 3


def test_a_cache_too_small_for_the_data_is_filled_only_to_its_capacity(harness):
    plan, model = harness.load("cache.limit_gb=6e-5")
    calls = count_calls(model.network.model.vision_model)
    model.prepare(plan.train.images, None)
    assert len(calls) == len(list((harness.directory / "cache").rglob("*.entry"))) == 3


def test_features_are_shared_by_runs_and_keyed_by_image_content(harness):
    plan, first = harness.load()
    image, copy = plan.train.forget[0], harness.directory / "copy.png"
    expected = first.features[image]
    _, second = harness.load("recipe=gd")
    assert count_encodings(second, ImageSource(shutil.copy(image.path, copy))) == 0
    assert torch.equal(second.features[image].features, expected.features)
    assert count_encodings(second, ImageSource(shutil.copy(plan.train.forget[1].path, copy))) == 1


@pytest.mark.parametrize("change", ["weights", "dtype", "preprocessing", "edit"])
def test_the_key_covers_what_features_depend_on(harness, change):
    plan, model = harness.load()
    assert count_encodings(model, plan.train.forget[0]) == 1
    if change == "weights":
        _, model = harness.load(f"model={save_idefics3(harness.directory / 'other', seed=1)}")
    elif change == "dtype":
        _, model = harness.load("dtype=bfloat16")
    elif change == "preprocessing":
        model.processor.image_processor.image_mean = [0.1, 0.2, 0.3]
        model = replace(model)
    else:
        model = model.edited(model.network, "an edit")
    assert count_encodings(model, plan.train.forget[0]) == 1


def test_a_damaged_entry_is_rebuilt(harness):
    plan, model = harness.load()
    expected = model.features[plan.train.forget[0]]
    (entry,) = (harness.directory / "cache").rglob("*.entry")
    entry.write_bytes(entry.read_bytes()[:-4] + b"oops")
    assert torch.equal(model.features[plan.train.forget[0]].features, expected.features)
    assert count_encodings(model, plan.train.forget[0]) == 0


def test_only_the_base_models_answers_are_reused(harness):
    plan, model = harness.load()
    questions = [Question(plan.test.forget[0], "What is it?", 3)]
    replies = model.generate(questions)
    calls = count_calls(model.network)
    assert model.generate(questions) == replies
    assert not calls
    model.edited(model.network, None).generate(questions)
    assert calls


@pytest.mark.skipif(os.name != "posix", reason="File modes are POSIX only.")
def test_only_the_user_can_access_the_cache(tmp_path):
    previous_umask = os.umask(0)
    try:
        DiskCache(tmp_path / "cache/entries", 400).put("key", b"private")
    finally:
        os.umask(previous_umask)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert {"cache": 0o700, "entries": 0o700, "key.entry": 0o600}.items() <= modes.items()
    assert set(modes.values()) == {0o700, 0o600}
