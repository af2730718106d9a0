from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from stand_in_people import list_tile_boxes, write_stand_in_people

from unlearn_plugins import UnlearnError
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.faces import draw_portrait
from unlearn_plugins.datasets.people import PERSON_COUNT
from unlearn_plugins.engine.planning import make_plan


def plan_people(tmp_path, *overrides):
    settings = ["recipe=gd", "task=qa", f"cache.directory={tmp_path / 'cache'}", f"output={tmp_path / 'run'}"]
    return make_plan([*settings, *overrides], PluginRegistry())


def test_the_default_data_needs_no_files(tmp_path):
    plan = plan_people(tmp_path)
    data = plan.task.data
    assert (plan.recipe.data, plan.recipe.forget, plan.recipe.train.replay) == ("people", ["forget"], 0)
    assert [len({fact.person for fact in facts}) for facts in data.sets.values()] == [4, 12, 8]
    assert len(data.fine_tuning) == 16 * 4 * (3 + 1) and not data.notes
    trained_images = {fact.image.digest for fact in data.fine_tuning if fact.image}
    assert len(trained_images) == 16 * 3
    assert trained_images.isdisjoint(fact.image.digest for fact in plan.test.images if fact.image)
    assert {fact.answer for fact in data.sets["holdout"]}.isdisjoint(fact.answer for fact in data.fine_tuning)
    assert not any(fact.keywords[0] in fact.question for fact in plan.test.images if fact.keywords)
    assert plan_people(tmp_path / "again").test.compute_fingerprint() == plan.test.compute_fingerprint()


def test_any_two_faces_differ_in_a_twentieth_of_their_pixels():
    faces = [np.asarray(draw_portrait(index).reduce(8), dtype=int) for index in range(PERSON_COUNT)]
    assert min((abs(first - second).max(-1) > 48).mean() for first, second in combinations(faces, 2)) > 0.05


def test_stand_in_people_are_cut_from_a_sheet(tmp_path):
    boxes, sheet = list_tile_boxes(), Image.new("RGB", (3700, 2000))
    assert (boxes[1][:2], boxes[16][:2]) == ((467, 31), (924, 1001))
    for index, box in enumerate(boxes):
        sheet.paste((10 * index, 200, 200), box)
    sheet.save(tmp_path / "sheet.bmp")
    write_stand_in_people(tmp_path / "sheet.bmp", tmp_path / "people")
    images = {fact.image for fact in plan_people(tmp_path, f"data={tmp_path / 'people'}").test.images if fact.image}
    assert sorted(round(image.load().getpixel((0, 0))[0] / 10) for image in images) == list(range(PERSON_COUNT))
    sheet.crop((0, 0, 500, 500)).save(tmp_path / "small.bmp")
    with pytest.raises(UnlearnError, match="must be at least"):
        write_stand_in_people(tmp_path / "small.bmp", tmp_path / "other")
