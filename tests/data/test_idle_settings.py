"""A source's setting takes effect or is refused."""

import numpy as np
import pytest
from support import save_image

from uq_lightning.core.errors import InputError
from uq_lightning.data import Folder, Table
from uq_lightning.data.points import Points
from uq_lightning.patients.grouping import Grouping
from uq_lightning.patients.unlabelled import read_unlabelled

OF_A_TABLE = [{"sheet": "Grades"}, {"encoding": "cp1252"}]


@pytest.mark.parametrize("setting", [{"drawn_on": "stored"}, {"spare_masks": True}])
def test_folders_of_classes_take_no_setting_of_masks(tmp_path, setting):
    for name in ("cat/a.png", "dog/b.png"):
        save_image(tmp_path / name, np.eye(8))
    assert len(Folder(tmp_path).read().rows) == 2
    with pytest.raises(InputError, match="are for task=segmentation"):
        Folder(tmp_path, **setting).read()


@pytest.mark.parametrize("setting", OF_A_TABLE)
def test_masks_without_a_label_file_take_no_setting_of_one(tmp_path, setting):
    with pytest.raises(InputError, match="need a label file"):
        Table(tmp_path, (), masks=tmp_path, **setting).read_masks()


@pytest.mark.parametrize("setting", [*OF_A_TABLE, {"decimal": ","}])
def test_an_array_of_points_takes_no_setting_of_a_table(tmp_path, setting):
    np.save(file := tmp_path / "points.npy", np.eye(3))
    assert len(Points(file).read().rows) == 3
    with pytest.raises(InputError, match="is an array"):
        Points(file, **setting).read()


@pytest.mark.parametrize("setting", [*OF_A_TABLE, {"image_column": "photo"}])
def test_the_input_of_an_export_or_of_uq_predict_takes_none_without_a_table(tmp_path, setting):
    with pytest.raises(InputError, match="describe a table, and none is given"):
        read_unlabelled(tmp_path, None, Grouping(), **setting)
