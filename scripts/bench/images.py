"""Augmenting and decoding."""

import time
from functools import partial

import numpy as np
import torch
from contest import Contest
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import uq_lightning as uq
from uq_lightning.data.gathering import loader
from uq_lightning.data.image_set import ImageSet

BILINEAR = v2.InterpolationMode.BILINEAR


def torchvision_recipe(side):
    """The paper's steps, for one image."""
    return v2.Compose(
        [
            v2.RandomApply([v2.RandomResizedCrop(side, scale=(1 / 9, 1))]),
            v2.ColorJitter(brightness=0.5, contrast=(0, 3), saturation=(0, 3), hue=0.5),
            v2.RandomHorizontalFlip(),
            v2.RandomVerticalFlip(),
            v2.RandomRotation(180, BILINEAR),
        ]
    )


def kornia_recipe(side):
    from kornia import augmentation as kornia

    return torch.nn.Sequential(
        kornia.RandomResizedCrop((side, side), scale=(1 / 9, 1), p=0.5, cropping_mode="resample"),
        kornia.ColorJiggle(brightness=0.5, contrast=(0, 3), saturation=(0, 3), hue=0.5),
        kornia.RandomHorizontalFlip(),
        kornia.RandomVerticalFlip(),
        kornia.RandomRotation(180, p=1),
    )


def check_augmentation(images):
    """One transformation, step by step, away from the corners that rotation fills."""
    recipe = uq.data.Augmentation(0, 0, 0.2, 0, (0.5, 0.5), (0.8, 0.8), 1, 0, 60)
    found = recipe.transform(images, torch.full((len(images), recipe.UNIFORMS), 0.75))
    plain = v2.functional.adjust_saturation(images, 0.5) + 0.1
    plain = (0.8 * plain + 0.2 * plain.mean((2, 3), keepdim=True)).clamp(0, 1)
    plain = v2.functional.rotate(plain.flip(3), 30, BILINEAR)
    inner = partial(v2.functional.center_crop, output_size=images.shape[-1] // 2)
    torch.testing.assert_close(inner(found), inner(plain), atol=2e-3, rtol=0)


def augmentation(bench):
    for side, count, target in ((32, 256, 10), (512, 8, 4)):
        images = torch.rand(count, 3, side, side, device=bench.device)
        check_augmentation(0.8 * images)
        whole = (255 * images).byte()  # torchvision is fastest on bytes
        each = partial(lambda recipe, batch: torch.stack(list(map(recipe, batch))), torchvision_recipe(side), whole)
        peers = {"torchvision v2": (each, target), "kornia": (partial(kornia_recipe(side), images), 3)}
        yield Contest(
            f"Augmenting {count} images of {side} px", partial(uq.data.Augmentation.fundus_paper(), images), peers, 15
        )
    masks, recipe = torch.randint(19, (count, side, side), device=bench.device), torchvision_recipe(side)

    def with_masks():
        pairs = [recipe(image, tv_tensors.Mask(mask)) for image, mask in zip(whole, masks.byte(), strict=True)]
        return list(map(torch.stack, zip(*pairs, strict=True)))

    ours = partial(uq.data.Augmentation.fundus_paper().with_masks, images, masks)
    yield Contest(
        f"Augmenting {count} images of {side} px and their masks", ours, {"torchvision v2": (with_masks, 2)}, 15
    )


def photographs(folder, count, size):
    """JPEGs of smooth colour and fine grain, which compress about as photographs do."""
    random = np.random.default_rng(0)
    for number in range(count):
        smooth = Image.fromarray(random.integers(40, 200, (24, 36, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
        path = folder / "ab"[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(smooth) + random.integers(0, 8, (*size[::-1], 1), np.uint8)).save(path, quality=85)
    return folder


def from_a_camera(bench):
    return bench.photographs or photographs(bench.folder / "camera", bench.sized(4, 1), (4288, 2848))


def decoding(bench):
    paths = sorted(from_a_camera(bench).rglob("*.jpg"))

    def ours(side):
        return np.stack([uq.data.Resize(side, keep=1).read(path).transpose(1, 2, 0) for path in paths])

    def pillow(side, draft):
        def one(picture):
            if draft:
                picture.draft("RGB", (side, side))
            (width, height), short = picture.size, min(picture.size)
            box = ((width - short) / 2, (height - short) / 2, (width + short) / 2, (height + short) / 2)
            return picture.resize((side, side), Image.Resampling.BICUBIC, box)

        return np.stack([one(Image.open(path)) for path in paths])

    for side in (224, 512):
        assert np.abs(ours(side).astype(int) - pillow(side, draft=False)).mean() < 1
        peers = {
            "Pillow's full decode": (partial(pillow, side, False), 3),
            "Pillow's draft": (partial(pillow, side, True), 0.8),
        }
        yield Contest(f"Reading {len(paths)} camera JPEGs to {side} px", partial(ours, side), peers)


def retinas(bench):
    random, paths = (
        np.random.default_rng(0),
        [bench.folder / f"retina{each}.jpg" for each in range(bench.sized(200, 2))],
    )
    for path in paths:
        disc = np.hypot(*(np.indices((160, 160)) - random.uniform(76, 84, (2, 1, 1)))) < random.uniform(70, 85)
        pixels = disc[..., None] * (np.array([150, 80, 40]) + random.integers(0, 30, (160, 160, 1)))
        Image.fromarray(pixels.astype(np.uint8)).save(path, quality=90)
    fundus = uq.data.Fundus(128)

    def pillow():
        return [np.asarray(Image.open(path).resize((128, 128), Image.Resampling.BICUBIC)) for path in paths]

    work = f"Fundus preprocessing of {len(paths)} JPEGs of 160 px to 128"
    yield Contest(work, lambda: list(map(fundus.read, paths)), {"Pillow's decoding and resizing": (pillow, 1 / 4)})


def input_path(bench):
    """From files to batches of floats, in one process and on one thread, as a loader's worker runs."""
    small = photographs(bench.folder / "cached", bench.sized(256, 4), (224, 224))
    cases = {
        "cached images of 224 px": (small, bench.folder / "cache"),
        "camera JPEGs, uncached": (from_a_camera(bench), None),
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for title, (folder, cache) in cases.items():
        yield _reading(title, folder, cache)
    torch.set_num_threads(threads)


def _reading(title, folder, cache):
    images, rates = ImageSet.of(uq.data.Unlabelled(folder).read(), uq.data.Resize(224, keep=1), None, cache), []
    batches = np.array_split(np.arange(len(images)), max(1, len(images) // 64))
    recipe = v2.Compose([v2.Resize(224), v2.CenterCrop(224), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])

    def ours():
        began = time.perf_counter()
        assert sum(len(batch.images) for batch in loader(images, batches, torch.device("cpu"))) == len(images)
        rates.append(len(images) / (time.perf_counter() - began))

    def opened(path):
        picture = Image.open(path)
        picture.draft("RGB", (224, 224))
        return picture

    def theirs():
        for positions in batches:
            torch.stack([recipe(opened(path)) for path in images.items[positions]])

    def note():
        return f"{np.median(rates):,.0f} images a second on one core."

    return Contest(f"Loading {len(images)} {title}", ours, {"torchvision, on JPEGs": (theirs, 1)}, note=note)
