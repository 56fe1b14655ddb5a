import json
import shutil
import tracemalloc

import numpy as np
import onnx
import pytest
from PIL import Image

import workbench as wb
from tests.support import floats, parse
from workbench.data import pictures, rows

MEAN, STD = (
    np.reshape([0.485, 0.456, 0.406], (3, 1, 1)),
    np.reshape([0.229, 0.224, 0.225], (3, 1, 1)),
)


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    for index in range(12):
        path = tmp_path / "photos" / "ab"[index % 2] / f"{index:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        shape = (40, 61, 3) if index % 3 else (53, 36, 3)
        Image.fromarray(random.integers(0, 256, shape, np.uint8)).save(path)
    return tmp_path / "photos"


def session(seed=0):
    text = """(float[N, 3, H, W] x) => (float[N, 2] y) {
        c = Conv(x, w) p = GlobalMaxPool(c) y = Flatten(p) }"""
    weights = np.random.default_rng(0).normal(size=(2, 3, 3, 3)).astype(np.float32)
    return wb.TrainingSession(wb.load(parse(text, w=weights)), seed=seed)


def as_torchvision(path, shorter, side):
    """Resize(shorter), and then CenterCrop(side)."""
    image = Image.open(path)
    width, height = (int(shorter * x / min(image.size)) for x in image.size)
    left, top = round((width - side) / 2), round((height - side) / 2)
    resized = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return resized[top : top + side, left : left + side].transpose(2, 0, 1) / 255


def test_the_imagenet_preset_resizes_crops_and_standardizes_as_torchvision_does(folder):
    data = wb.data.load(folder, preset="imagenet")
    expected = [as_torchvision(path, 256, 224) for path in data.paths]
    np.testing.assert_allclose(data.x * STD + MEAN, expected, atol=1.01 / 255)
    small = wb.data.load(folder, size=16, crop=0.8)
    expected = [as_torchvision(path, 20, 16) for path in data.paths]
    np.testing.assert_allclose(small.x, expected, atol=1.01 / 255)


@pytest.mark.parametrize("crop", [0, 0.8])
def test_checkpoints_and_exports_prepare_new_photos_as_training_did(folder, tmp_path, crop):
    trained, later = session(), session()
    data = wb.data.load(folder, size=16, crop=crop, preset="imagenet")
    trained.fit(data, checkpoint=tmp_path / "run.safetensors", progress=False)
    later.load_checkpoint(tmp_path / "run.safetensors")
    trained.export(tmp_path / "model.onnx")
    expected, model = trained.predict(data.x)["y"], wb.load(tmp_path / "model.onnx")
    for plain in (wb.data.load(folder), wb.data.load(folder, size=16)):
        np.testing.assert_allclose(later.predict(plain)["y"], expected, 1e-5)
        np.testing.assert_allclose(model.run(plain)["y"], expected, 1e-5)
    np.testing.assert_array_equal(wb.data.load(folder, like=data).x, data.x)
    # Without a crop, it is what was always written for images that were stretched.
    stored = {x.key: x.value for x in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert json.loads(stored["data_schema"]) == {"image": [3, 16, 16]} | (
        {"crop": crop} if crop else {}
    )


def test_a_chosen_crop_is_kept_and_replaces_the_former_one(folder):
    trained = session()
    trained.fit(wb.data.load(folder, size=8), progress=False)
    trained.fit(wb.data.load(folder, crop=1), progress=False)
    expected = wb.data.load(folder, size=8, crop=1).x
    np.testing.assert_array_equal(wb.data.load(folder, model=trained).x, expected)


def test_many_photos_lie_on_disk(folder, tmp_path, monkeypatch):
    expected = wb.data.load(folder, preset="imagenet").split(0.5)[0].x
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(rows, "_HELD_BYTES", 0)
    monkeypatch.setattr(pictures, "_KEPT_AS_BYTES_ABOVE", 0)
    tracemalloc.start()
    data = wb.data.load(folder, preset="imagenet").split(0.5)[0].augmented()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 3 * 224 * 224
    np.testing.assert_array_equal(data.x[[4, 1]], expected[[4, 1]])
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(wb.WorkbenchError, match=r"12 images.*are free.*TMPDIR"):
        wb.data.load(folder)


def test_a_run_with_augmentation_resumes_bit_for_bit(folder, tmp_path):
    class Stop(wb.Callback):
        def on_step(self, session, loss):
            return session.step_count == 4  # within the second epoch

    def weights(augment=True, seed=0, **options):
        data, trained = wb.data.load(folder, size=16, preset="imagenet"), session(seed)
        if augment:
            data = data.augmented().augmented(lambda x, random: x * random.uniform(0.9, 1))
        trained.fit(data, epochs=3, batch_size=5, shuffle=False, progress=False, **options)
        return trained.get_parameters()["w"].tobytes()

    whole, path = weights(), tmp_path / "run.safetensors"
    assert weights(checkpoint=path, callbacks=[Stop()]) != whole
    assert weights(checkpoint=path, resume=True, seed=5) == whole
    assert len({whole, weights(seed=5), weights(augment=False)}) == 3


def test_a_function_gets_raw_samples_in_training_only_and_draws_by_epoch_and_sample(folder):
    raw = wb.data.load(folder, size=8)

    def draws(**options):
        seen = []

        def note(x, random):
            (row,) = np.flatnonzero(np.abs(raw.x - x).max((1, 2, 3)) < 1e-5)
            seen.append((row, random.random()))
            return x

        data, trained = raw.standardized().augmented(note), session()
        trained.fit(data, epochs=2, validation=data, progress=False, **options)
        trained.evaluate(data), trained.predict(data)
        return sorted(seen)

    drawn = draws(batch_size=5)
    assert len({number for _, number in drawn}) == len(drawn) == 2 * len(raw)
    assert draws(batch_size=12, shuffle=False) == drawn


def changed(image, times=40, **options):
    (change,) = wb.data.Dataset(image[None], [0]).augmented(**options).provenance.augmentation
    return np.array([change(image, np.random.default_rng(seed)) for seed in range(times)])


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 6, 8), 2), ((6, 8, 3), 1), ((6, 8), 1), ((4, 6, 8), 2)]
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_flip_mirrors_about_half_of_the_images_from_left_to_right(shape, axis, dtype):
    image = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    results = changed(image, flip=True)
    mirrored = sum(np.array_equal(x, np.flip(image, axis)) for x in results)
    assert 10 < mirrored == 40 - sum(np.array_equal(x, image) for x in results) < 30
    assert changed(image, 1).dtype == dtype


def test_a_crop_keeps_at_least_its_share_of_the_area():
    down, across = np.mgrid[0:1:64j, 0:1:64j]
    results = changed(np.float32([down, across, across]), crop=0.5)
    heights, widths = np.ptp(results[:, :2], axis=(2, 3)).T
    assert 0.47 < min(heights * widths) < 0.6 and max(heights * widths) > 0.9  # noqa: PT018
    assert (np.abs(np.log(heights / widths)) < np.log(1.35)).all()
    assert results[:, 0].min((1, 2)).max() > 0.1


def test_jitter_keeps_grey_grey_and_shades_in_their_range():
    grey = changed(np.full((3, 4, 4), 0.9, np.float32), jitter=0.2)
    np.testing.assert_allclose(np.ptp(grey, axis=(1, 2, 3)), 0, atol=1e-6)
    assert 0.72 <= grey.min() < 0.8 < grey.max() == 1
    assert changed(np.full((3, 4, 4), 250, np.uint8), jitter=0.2).min() >= 200


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ((4, 7), (4,), {}, "are for images"),
        ((4, 3, 8, 8), (4, 8, 8), {"flip": True}, "would not move"),
        ((4, 3, 8, 8), (4,), {"crop": True}, "least share"),
        ((4, 3, 8, 8), (4,), {"jitter": 2}, "jitter must"),
        ((4, 3, 8, 8), (4,), {"function": lambda x: x}, "random generator"),
        ((4, 3, 8, 8), (4,), {"function": lambda x, _: x[0]}, r"returned one of shape \(8, 8\)"),
    ],
)
def test_an_augmentation_that_cannot_work_is_refused(x, y, options, message):
    data, trained = wb.data.Dataset(floats(*x), np.zeros(y, int)), session()
    with pytest.raises(wb.WorkbenchError, match=message):
        trained.fit(data.augmented(**options), progress=False)
    assert trained.step_count == 0


@pytest.mark.parametrize("seed", range(5))
def test_a_split_keeps_the_shares_of_the_classes_whatever_their_numbers(seed):
    y = np.repeat([0, 1, 2, 3], [80, 10, 5, 8])
    first, second = wb.data.Dataset(np.arange(103), y).split(0.8, seed)
    assert (len(first), sorted([*first.x, *second.x])) == (82, list(range(103)))
    assert (np.abs(np.bincount(first.y) - np.bincount(y) * 82 / 103) < 1).all()
    assert wb.data.Dataset(np.arange(103), 3 - y).split(0.8, seed)[0].x.tolist() == first.x.tolist()


def test_standardized_photos_are_shown_in_their_own_colours():
    raw = np.random.default_rng(0).uniform(0.3, 0.6, (4, 3, 8, 8))
    raw[:, 0] += 0.4
    data = wb.data.Dataset(raw, [0, 1, 0, 1]).standardized()
    shown = wb.plots.sample_grid(session(), data, [0]).axes[0].images[0].get_array()
    np.testing.assert_allclose(shown, 255 * raw[0].transpose(1, 2, 0) / raw.max(), atol=1)
