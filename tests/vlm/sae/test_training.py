import datasets
import pytest
from support import SAUCE, compute_relative_difference, read_sae_weights

from unlearn_plugins import UnlearnError
from unlearn_plugins.vlm.sae.optimizer import SaeOptimizer


def test_hub_dataset_and_directory_of_the_same_images_give_the_same_weights(harness, monkeypatch):
    files = sorted((harness.data / "train").rglob("*.png"))
    rows = {"label": range(len(files)), "photo": [{"bytes": file.read_bytes(), "path": None} for file in files]}
    datasets.Dataset.from_dict(rows).cast_column("photo", datasets.Image()).to_parquet("owner-set/train.parquet")
    load = datasets.load_dataset
    monkeypatch.setattr(
        datasets, "load_dataset", lambda name, **kwargs: load(name.replace("/", "-"), cache_dir="hub", **kwargs)
    )
    hub_run = harness.fit(*SAUCE, "sae.data=owner/set", "output=a")
    directory_run = harness.fit(*SAUCE, f"sae.data={harness.data / 'train'}", "output=b")
    assert hub_run.read_training()["sae"]["path"] != directory_run.read_training()["sae"]["path"]
    assert compute_relative_difference(read_sae_weights(hub_run), read_sae_weights(directory_run)) == 0


def interrupt_training(harness, step, *settings):
    original_step = SaeOptimizer.step

    def step_or_interrupt(self, batch):
        if self.steps == step:
            raise KeyboardInterrupt
        return original_step(self, batch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SaeOptimizer, "step", step_or_interrupt)
        harness.fit(*settings)


@pytest.mark.parametrize("step", [16, 21], ids=["buffer boundary", "mid-buffer"])
@pytest.mark.slow
def test_interrupted_training_resumes_to_the_same_weights(harness, capsys, step):
    settings = [*SAUCE, "sae.path=sae", "sae.dead_after=2", "train.checkpoint_seconds=0"]
    uninterrupted_run = harness.fit(*settings, "sae.path=expected", "output=expected-run")
    interrupt_training(harness, step, *settings)
    with pytest.raises(UnlearnError, match="partially trained"):
        harness.fit(*settings, "sae.l1=1")
    capsys.readouterr()
    assert (
        compute_relative_difference(read_sae_weights(harness.fit(*settings)), read_sae_weights(uninterrupted_run)) == 0
    )
    assert f" {step}/30" in capsys.readouterr().err
    assert not (harness.directory / "sae/sae-checkpoint.pt").exists()
