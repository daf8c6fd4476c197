"""Masks as users have them give the same classes, or a refusal that names the file."""

import base64
import json
import struct
import zlib
from dataclasses import replace
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from pycocotools import mask as rle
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


def in_few_bits(values, bits):
    """A grey PNG of 2 or 4 bits, which Pillow cannot write."""
    packed = np.packbits(np.unpackbits(values[..., None], -1)[..., -bits:].reshape(len(values), -1), -1)
    chunks = {
        b"IHDR": struct.pack(">IIB4x", *values.shape[::-1], bits),
        b"IDAT": zlib.compress(np.pad(packed, ((0, 0), (1, 0))).tobytes()),
        b"IEND": b"",
    }
    parts = (len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4) for kind, body in chunks.items())
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def blurred(mask):
    return np.asarray(Image.fromarray(255 * mask).filter(ImageFilter.GaussianBlur(1.5)))


def folder(root, mask, name="masks/{}.png", table=None):
    for stem in "ab":
        save_image(root / "images" / f"{stem}.jpg", np.full((40, 60, 3), 99))
        (path := root / name.format(stem)).parent.mkdir(exist_ok=True, parents=True)
        if isinstance(mask, bytes):
            path.write_bytes(mask)
        else:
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
        (in_few_bits(CLASSES, 2), None, CLASSES),
        (in_few_bits(CLASSES, 4), None, CLASSES),
        (imagecodecs.png_encode(np.dstack([CLASSES] * 3).astype(np.uint16)), None, CLASSES),
        (imagecodecs.png_encode(257 * COLOURS[CLASSES].astype(np.uint16)), TABLE, CLASSES),
        (257 * 90 * CLASSES.astype(np.uint16), "index,name\n0,background\n90,car\n180,sign\n", CLASSES),
        (COLOURS[CLASSES], "# label:color_rgb\ncar:200,0,0::\nbackground:0,0,0::\nsign:0,90,220:pole:\n", CLASSES),
        (with_palette(CLASSES, COLOURS), "__ignore__\n_background_\ncar\nsign\n", CLASSES),
        (in_few_bits(3 * OBJECT, 2), None, OBJECT),
        (65535 * OBJECT.astype(np.uint16), None, OBJECT),
        (38 * OBJECT, None, OBJECT),
        (with_palette(1 - OBJECT, COLOURS[1::-1]), None, OBJECT),
        (Image.fromarray(COLOURS[OBJECT]).quantize(), None, OBJECT),
        (Image.fromarray(255 * OBJECT).convert("RGB").convert("P"), None, OBJECT),
        (np.dstack([COLOURS[OBJECT], 255 - 200 * OBJECT]), None, OBJECT),
        (255 * OBJECT, None, OBJECT),
        (OBJECT > 0, None, OBJECT),
        (COLOURS[OBJECT], None, OBJECT),
        (np.dstack([0 * OBJECT] * 3 + [255 * OBJECT]), None, OBJECT),
    ],
    ids=lambda _: "",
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
    source = folder(tmp_path / "palettes", with_palette(CLASSES, COLOURS))
    with_palette(2 - CLASSES, COLOURS[::-1]).save(tmp_path / "palettes" / "masks" / "b.png")
    with pytest.raises(InputError, match="drawn in colours"):
        read(source)
    with pytest.raises(InputError, match="for task=segmentation"):
        folder(tmp_path / "3", CLASSES).read()


def first_mask(source, **settings):
    images, _ = read(source, **settings)
    return images.targets(images.items[0])


@pytest.mark.parametrize("settings", [{}, {"names": ("skin", "spot")}, {"values": (0, 1)}, {"values": (0, 255)}])
def test_files_that_show_the_same_are_the_same_for_any_model(tmp_path, settings):
    source = folder(tmp_path / "palettes", with_palette(1 - OBJECT, COLOURS[1::-1]))
    assert (first_mask(source, **settings) == OBJECT).all()
    with_palette(OBJECT, COLOURS).save(source.masks / "b.png")
    images, _ = read(source, **settings)
    assert all((images.targets(item) == OBJECT).all() for item in images.items)
    for other in (OBJECT > 0, 65535 * OBJECT.astype(np.uint16)):
        source = folder(tmp_path / "depths", 255 * OBJECT)
        Image.fromarray(other).save(source.masks / "a.png")
        assert (first_mask(source, **settings) == OBJECT).all()


def test_a_palette_may_paint_the_ignored_pixels_black(tmp_path):
    source = folder(tmp_path, with_palette(2 - CLASSES, COLOURS[::-1]), table="index,name\n0,sky\n1,car\n2,void\n")
    assert (first_mask(source) == np.array([-1, 1, 0])[CLASSES]).all()


@pytest.mark.parametrize(
    "stored",
    [
        lambda soft: soft,
        lambda soft: 257 * soft.astype(np.uint16),
        lambda soft: Image.fromarray(soft).quantize(),
        lambda soft: np.dstack([np.broadcast_to(COLOURS[1], (40, 60, 3)), soft]),
    ],
)
def test_a_soft_edge_ends_at_half_its_height(tmp_path, stored):
    assert (first_mask(folder(tmp_path, stored(blurred(OBJECT)))) == (blurred(OBJECT) > 127)).all()


def test_no_advice_and_no_setting_loses_the_object(tmp_path):
    edged = np.maximum(255 * OBJECT, 64 * np.roll(OBJECT, 1, 0))
    for mask, settings in [(edged, {}), (edged, {"values": (0, 1)}), (5 * OBJECT, {"values": (0, 1)})]:
        with pytest.raises(InputError, match=r"task\.smeared=true") as refusal:
            read(folder(tmp_path, mask), **settings)
        assert "ignore" not in str(refusal.value)
    assert (first_mask(folder(tmp_path, edged), smeared=True) == OBJECT).all()
    with pytest.raises(InputError, match=r"leave out task\.ignore"):
        read(folder(tmp_path, 255 * OBJECT), values=(0, 1), ignore=255)
    with pytest.raises(InputError, match="cannot be told apart"):
        read(folder(tmp_path, np.maximum(blurred(OBJECT), 128 * (CLASSES == 2).astype(np.uint8))))


def test_several_masks_of_an_image_are_joined(tmp_path):
    source = folder(tmp_path, OBJECT, "masks/{}_mask.png")
    Image.fromarray(CLASSES - OBJECT).save(tmp_path / "masks" / "a_mask_1.png")
    (tmp_path / "labels.csv").write_text("image,mask\na,a_mask\nb,b_mask\na,a_mask_1\n")
    for each in (source, uq.data.Table(source.images, tmp_path / "labels.csv", masks=source.masks)):
        images, _ = read(each)
        assert [images.targets(item).tolist() for item in images.items] == [CLASSES.tolist(), OBJECT.tolist()]
    Image.fromarray(2 * OBJECT).save(tmp_path / "masks" / "a_mask_2.png")
    with pytest.raises(InputError, match=r"a_mask_2\.png give one pixel different classes"):
        read(source)


def test_a_mask_of_no_image_is_left_out_only_when_asked(tmp_path):
    source = folder(tmp_path, OBJECT)
    Image.fromarray(OBJECT).save(tmp_path / "masks" / "a_second.png")
    with pytest.raises(InputError, match=r"1 of 3 would be left out: .*a_second\.png.*data\.spare_masks=true"):
        read(source)
    notes = uq.tasks.Segmentation().read(replace(source, spare_masks=True)).notes
    assert f"Masks in {source.masks}: 2 of 3 used; left out are 1 by data.spare_masks." in notes


@pytest.mark.parametrize("tag", [2, 3, 5, 6, 8])
def test_a_photographs_orientation_is_settled_or_refused(tmp_path, tag):
    source, exif = folder(tmp_path, CLASSES), Image.Exif()
    exif[0x0112] = tag
    Image.new("RGB", (60, 40), "grey").save(tmp_path / "images" / "a.jpg", exif=exif)
    for name in ("tagged.png", "tagged.tif"):
        Image.fromarray(CLASSES).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / "tagged.png") as tagged:
        upright = np.asarray(ImageOps.exif_transpose(tagged))
    for drawn_on, mask in {"stored": CLASSES, "upright": upright}.items():
        Image.fromarray(mask).save(source.masks / "a.png")
        assert np.array_equal(first_mask(replace(source, drawn_on=drawn_on)), upright)
        if tag > 4:  # on its side, so the mask's size tells
            assert np.array_equal(first_mask(source), upright)
        else:
            with pytest.raises(InputError, match=r"a\.jpg has an EXIF orientation.*data\.drawn_on=upright"):
                read(source)
    for name in ("tagged.png", "tagged.tif"):
        (tmp_path / name).replace(source.masks / "a.png")
        assert np.array_equal(first_mask(source), upright)


def coco(*segmentations):
    """Of `a.jpg`, with a car and then a sign. `b.jpg` shows nothing."""
    return {
        "images": [{"id": ord(stem), "file_name": f"{stem}.jpg", "width": 60, "height": 40} for stem in "ab"],
        "categories": [{"id": 0, "name": "things"}, {"id": 7, "name": "car"}, {"id": 3, "name": "sign"}],
        "annotations": [
            {"id": kind, "image_id": ord("a"), "category_id": kind, "segmentation": each}
            for kind, each in zip((7, 3), segmentations, strict=True)
        ],
    }


def test_cocos_polygons_and_run_lengths(tmp_path):
    images, path = folder(tmp_path, CLASSES).images, tmp_path / "train.json"
    car, both = [[8, 8, 32, 8, 32, 24, 8, 24]], CLASSES > 0  # the sign lies behind the car too
    plain = np.diff(np.flatnonzero(np.r_[1, np.diff(both.ravel("F")), 1])).tolist()
    for counts in (plain, rle.encode(np.asfortranarray(both))["counts"].decode()):
        path.write_text(json.dumps(coco(car, {"size": [40, 60], "counts": counts})))
        for source in (uq.data.Table(images, path), uq.data.Folder(images, masks=path)):
            found, names = read(source)
            assert names == ("background", "car", "sign")
            assert [found.targets(item).tolist() for item in found.items] == [CLASSES.tolist(), (0 * CLASSES).tolist()]
    cut_short = [({"size": [40, 60], "counts": each}, "not of its image's size") for each in (plain[:4], counts[:6])]
    for sign, message in [([], "a box is no mask"), *cut_short]:
        path.write_text(json.dumps(coco(car, sign)))
        with pytest.raises(InputError, match=message):
            read(uq.data.Table(images, path))


def test_labelmes_shapes(tmp_path):
    images, patch = folder(tmp_path, CLASSES).images, BytesIO()
    Image.new("1", (20, 8), 1).save(patch, "PNG")
    shapes = [
        {"label": "sign", "shape_type": "rectangle", "points": [[59, 31], [40, 24]]},
        {"label": "sign", "shape_type": "mask", "points": [[40, 32], [59, 39]]},
        {"label": "car", "shape_type": "polygon", "points": [[8, 8], [31, 8], [31, 23], [8, 23]]},
        {"label": "car", "shape_type": "circle", "points": [[50, 8], [53, 8]]},
        {"label": "_background_", "shape_type": "point", "points": [[50, 8]]},
    ]
    shapes[1]["mask"] = base64.b64encode(patch.getvalue()).decode()
    for stem in "ab":
        (images / f"{stem}.json").write_text(json.dumps({"shapes": shapes, "imageHeight": 40, "imageWidth": 60}))
    source = uq.data.Folder(images, masks=images)
    assert (first_mask(source) == CLASSES).all()
    (tmp_path / "labels.txt").write_text("__ignore__\n_background_\nsign\ncar\n")
    assert (first_mask(replace(source, class_table=tmp_path / "labels.txt")) == np.array([0, 2, 1])[CLASSES]).all()
    (tmp_path / "labels.txt").write_text("_background_\nsign\n")
    with pytest.raises(InputError, match="class 'car', which the class table lacks"):
        read(replace(source, class_table=tmp_path / "labels.txt"))


def test_run_lengths_and_yolo_are_named(tmp_path):
    source = folder(tmp_path, b"0 0.1 0.1 0.5 0.1 0.5 0.5\n", "labels/{}.txt")
    with pytest.raises(InputError, match="YOLO"):
        read(source)
    (tmp_path / "runs.csv").write_text("ImageId,EncodedPixels\na.jpg,\nb.jpg,1 10 61 10\n")
    with pytest.raises(InputError, match="run lengths"):
        read(uq.data.Table(source.images, tmp_path / "runs.csv"))
