"""Masks as users have them give the same classes, or a refusal that names the file."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import save_image

import uq_lightning as uq
from uq_lightning.core.errors import InputError
from uq_lightning.data.datasets import GivenDataset
from uq_lightning.data.image_set import ImageSet

CLASSES = np.zeros((40, 60), np.uint8)
CLASSES[8:24, 8:32], CLASSES[24:, 40:] = 1, 2
OBJECT = (CLASSES == 1).astype(np.uint8)
COLOURS = np.array([(0, 0, 0), (200, 0, 0), (0, 90, 220)], np.uint8)
TABLE = "Name;R;G;B\nbackground;0;0;0\ncar;200;0;0\nsign;0;90;220\n"


def with_palette(values, colours):
    image = Image.fromarray(values)
    image.putpalette(colours.tobytes())
    return image


def folder(root, mask, name="masks/{}.png", table=None):
    for stem in "ab":
        save_image(root / "images" / f"{stem}.jpg", np.full((40, 60, 3), 99))
        (path := root / name.format(stem)).parent.mkdir(exist_ok=True, parents=True)
        (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(path)
    if table:
        (root / "classes.csv").write_text(table)
    return uq.data.Folder(root / "images", masks=path.parent, independent=True)


def read(source, **settings):
    task = uq.tasks.Segmentation(**settings)
    catalogue = task.read(source)
    images = ImageSet.of(catalogue, uq.data.Resize((20, 30)), task.bind(catalogue))
    return images, catalogue.classes


@pytest.mark.parametrize(
    ("mask", "table", "expected"),
    [
        (CLASSES, None, CLASSES),
        (CLASSES.astype(np.uint16), None, CLASSES),
        (np.dstack([CLASSES] * 3), None, CLASSES),
        (with_palette(CLASSES, COLOURS), None, CLASSES),
        (with_palette(2 - CLASSES, COLOURS[::-1]), TABLE, CLASSES),
        (COLOURS[CLASSES], TABLE, CLASSES),
        (10 * CLASSES + 7, "index,name\n7,background\n17,car\n27,sign\n", CLASSES),
        (255 * OBJECT, None, OBJECT),
        (OBJECT > 0, None, OBJECT),
        (COLOURS[OBJECT], None, OBJECT),
        (np.dstack([0 * OBJECT] * 3 + [255 * OBJECT]), None, OBJECT),
    ],
)
def test_any_way_to_store_the_classes(tmp_path, mask, table, expected):
    images, names = read(folder(tmp_path, mask, table=table))
    assert (images.targets(images.items[1]) == expected).all()
    assert (images[[0]].labels[0].numpy() == expected[1::2, 1::2]).all()
    assert images.labels[0] == pytest.approx(np.bincount(expected.ravel()) / expected.size)
    assert names == (
        ("background", "car", "sign") if table else ("0", "1", "2") if expected.max() == 2 else ("background", "object")
    )


@pytest.mark.parametrize(
    ("mask", "table", "expected"), [(255 * OBJECT, None, OBJECT), (COLOURS[CLASSES], TABLE, CLASSES)]
)
def test_a_jpegs_smeared_edges_take_the_nearest_class(tmp_path, mask, table, expected):
    images, _ = read(folder(tmp_path, np.roll(mask, 3, 1), "masks/{}.jpg", table))
    assert (images.targets(images.items[0]) == np.roll(expected, 3, 1)).mean() > 0.98


@pytest.mark.parametrize("name", ["masks/{}_mask.png", "gt/{}_L.PNG", "images/{}-seg.png", "images/masks/{}.tif"])
def test_a_mask_is_found_by_its_images_name(tmp_path, name):
    images, _ = read(folder(tmp_path, CLASSES, name))
    assert images.ids.tolist() == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize(
    ("text", "masks"),
    [
        ("image,mask\nimages/a.jpg,masks/a.png\nimages/b.jpg,masks/b.png\n", None),
        ("Masks of 2024\n\nFile Name;Mask Path\nimages\\a;masks\\a\n\nimages\\b;masks\\b\n", None),
        ("image,mask\na,a.png\nb,b.png\n", "masks"),
        ("image,patient\na,1\nb,2\n", "masks"),
    ],
)
def test_a_table_names_the_masks_or_only_the_patients(tmp_path, text, masks):
    folder(tmp_path, CLASSES)
    Image.fromarray(2 - CLASSES).save(tmp_path / "masks" / "b.png")
    (tmp_path / "labels.csv").write_text(text)
    images, _ = read(uq.data.Table(tmp_path, tmp_path / "labels.csv", masks=masks and tmp_path / masks))
    assert [images.targets(item)[0, 0] for item in images.items] == [0, 2]


def test_ignored_pixels_have_no_class(tmp_path):
    images, names = read(folder(tmp_path, np.where(CLASSES == 2, 255, CLASSES).astype(np.uint8)), ignore=255)
    assert (len(names), images.targets(images.items[0])[-1, -1]) == (2, -1)
    images, names = read(folder(tmp_path, CLASSES, table="index,name\n0,road\n1,car\n2,Void\n"))
    assert (names, images.targets(images.items[0])[-1, -1]) == (("road", "car"), -1)


@pytest.mark.parametrize("table", ["name,r,g,b\nroad,255,255,255\nbackground,0,0,0\n", "name,code\nroad,255\nland,0\n"])
def test_the_background_is_first_whatever_the_order_of_the_table(tmp_path, table):
    images, names = read(folder(tmp_path, 255 * OBJECT, table=table))
    assert names[1] == "road"
    assert (images.targets(images.items[0]) == OBJECT).all()


def test_a_model_keeps_its_masks_values_for_tensors_too(tmp_path):
    task = uq.tasks.Segmentation()
    for name, mask in {"ones": OBJECT, "white": 255 * OBJECT, "gaps": 10 * CLASSES + 7}.items():
        table = "index,name\n27,sign\n7,road\n17,car\n" if name == "gaps" else None
        bound = task.bind(task.read(folder(tmp_path / name, mask, table=table)))
        assert bound.values == tuple(np.unique(mask))
        assert (bound.targets(torch.tensor(mask)[None])[0].numpy() == (CLASSES if table else OBJECT)).all()


def test_an_image_without_a_labelled_pixel_is_left_out(tmp_path):
    source = folder(tmp_path, CLASSES)
    Image.fromarray(np.full_like(CLASSES, 255)).save(tmp_path / "masks" / "a.png")
    assert read(source, ignore=255)[0].ids.tolist() == ["b.jpg"]
    data = [(torch.rand(3, 4, 4), torch.full((4, 4), label)) for label in (1, 255)]
    network = torch.nn.Conv2d(3, 1, 1)
    torch.nn.init.constant_(network.bias, -99)
    assert uq.evaluate(network, data, task=uq.tasks.Segmentation(ignore=255))["test/dice"] == 0


def test_a_frame_never_takes_the_mask_of_another_sequence(tmp_path):
    for name in ("A/0", "A/1", "B/0", "B/1"):
        save_image(tmp_path / "images" / f"{name}.jpg", np.full((40, 60, 3), 99))
    for name in ("A/0", "A/1", "B/0"):
        save_image(tmp_path / "masks" / f"{name}.png", CLASSES)
    with pytest.raises(InputError, match=r"without a mask.*B/1"):
        read(uq.data.Folder(tmp_path / "images", masks=tmp_path / "masks", independent=True))


def test_a_mask_turns_with_its_photograph(tmp_path):
    source, exif = folder(tmp_path, CLASSES), Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 60), "grey").save(tmp_path / "images" / "a.jpg", exif=exif)
    assert read(source)[0].own_size(0) == (40, 60)


def test_a_dataset_gives_its_own_masks():
    items = [{"image": Image.new("RGB", (60, 40)), "mask": with_palette(CLASSES, COLOURS)}] * 2
    assert (read(GivenDataset(items))[0].targets(1) == CLASSES).all()


@pytest.mark.parametrize(
    ("mask", "settings", "message"),
    [
        (CLASSES[:30], {}, r"b\.png is 60 × 30 pixels, and its picture .*b\.jpg is 60 × 40"),
        (np.where(CLASSES, CLASSES, 255).astype(np.uint8), {}, r"b\.png holds 255, which is no class"),
        (CLASSES + 1, {"names": ("x", "y", "z")}, r"b\.png holds 3, which is no class"),
        (COLOURS[CLASSES], {}, r"b\.png is drawn in colours"),
        (None, {}, "without a mask.*'b.jpg'"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused_by_name(tmp_path, mask, settings, message):
    source, path = folder(tmp_path, CLASSES), tmp_path / "masks" / "b.png"
    path.unlink() if mask is None else Image.fromarray(mask).save(path)
    with pytest.raises(InputError, match=message):
        read(source, **settings)


def test_what_could_be_read_in_two_ways_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be told apart"):
        read(folder(tmp_path / "1", CLASSES, "masks/{}.jpg"))
    with pytest.raises(InputError, match=r"task\.ignore=255"):
        read(folder(tmp_path / "2", np.array([0, 1, 255], np.uint8)[CLASSES]), names=("skin", "lesion"))
    with pytest.raises(InputError, match="cannot be told apart"):
        read(
            folder(
                tmp_path / "grey",
                np.pad(np.full((10, 10), 128, np.uint8), ((5, 25), (5, 45))) | 255 * (CLASSES == 2).astype(np.uint8),
                "masks/{}.jpg",
            )
        )
    with pytest.raises(InputError, match="could be the masks' values"):
        read(folder(tmp_path / "ids", CLASSES, table="name,id,trainId\nroad,7,0\ncar,26,1\nsign,20,2\n"))
    source = folder(tmp_path / "palettes", with_palette(OBJECT, COLOURS))
    with_palette(1 - OBJECT, COLOURS[1::-1]).save(tmp_path / "palettes" / "masks" / "b.png")
    with pytest.raises(InputError, match="different colours"):
        read(source)
    with pytest.raises(InputError, match="for task=segmentation"):
        folder(tmp_path / "3", CLASSES).read()
