from dataset_support import load_splits

from unlearn_plugins.datasets.shapes import get_shapes_directory


def test_generated_shapes_are_deterministic(tmp_path):
    first, second = (load_splits(get_shapes_directory(tmp_path / name), "red")[0] for name in "ab")
    assert first.compute_fingerprint() == second.compute_fingerprint()
