import likelihoods
import pytest
from qa_support import write_facts

pytestmark = pytest.mark.slow


def test_the_engine_and_the_plain_loop_agree_at_576_image_tokens(tmp_path, capsys):
    """The benchmark exits if they do not. Its timings are not checked here."""
    likelihoods.main(["--width=32", "--layers=2", "--batch-sizes=3", "threads=1", f"data={write_facts(tmp_path)}"])
    assert "8 answers about 2 images" in capsys.readouterr().out
