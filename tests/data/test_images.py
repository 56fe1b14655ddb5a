import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.support import floats, make_proto, node, parse


def taking(*shape, dtype=np.float32):
    nodes, inputs = [node("Identity", ["x"], ["y"])], {"x": np.zeros((1, *shape), dtype)}
    return wb.load(make_proto(nodes, inputs, [("y", dtype)], free=1))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


@pytest.fixture
def folder(tmp_path):
    for index in range(4):
        save(Image.new("RGB", (12, 10 + index // 3), "red"), tmp_path / "red" / f"{index}.PNG")
        save(Image.new("RGB", (12, 10), "blue"), tmp_path / "blue" / "sub" / f"{index}.bmp")
    for stray in [".DS_Store", "red/Thumbs.db", "red/._0.png", "__MACOSX/a.png", "notes/a.txt"]:
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("stray")
    return tmp_path


def test_each_subfolder_is_a_class_and_strays_are_passed_over(folder):
    data = wb.data.load(folder)
    assert (data.class_names, data.y.tolist()) == (["blue", "red"], [0] * 4 + [1] * 4)
    assert (data.x.shape, data.x.dtype) == ((8, 3, 10, 12), np.float32)
    assert data.x.mean((2, 3)).tolist() == [[0, 0, 1]] * 4 + [[1, 0, 0]] * 4
    assert wb.data.load(folder, size=(5, 6)).x.shape == (8, 3, 5, 6)


@pytest.mark.parametrize(
    ("shape", "red"),
    [
        ((3, 5, 7), np.reshape([255, 0, 0], (3, 1, 1))),
        ((5, 7, 3), [255, 0, 0]),
        ((1, 5, 7), 76),
        ((5, 7), 76),
        ((25,), 76),
        ((12,), np.repeat([255, 0, 0], 4)),
    ],
)
def test_images_take_the_shape_of_the_models_input(folder, shape, red):
    expected = np.broadcast_to(red, shape)
    np.testing.assert_allclose(255 * wb.data.load(folder, model=taking(*shape)).x[-1], expected)
    raw = wb.data.load(folder, model=taking(*shape, dtype=np.uint8)).x[-1]
    np.testing.assert_array_equal(raw, expected.astype(np.uint8), strict=True)


def test_training_adapts_images_that_were_loaded_without_a_model(folder):
    session = wb.TrainingSession(wb.nn.sequential((3, 2, 2), [wb.nn.Flatten(), wb.nn.Dense(2)]))
    plain, fitted = (wb.data.load(folder, model=m).split(0.5)[1] for m in (None, session))
    assert session.evaluate(plain) == session.evaluate(fitted)


@pytest.mark.parametrize(
    ("name", "options"), [("a.png", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"})]
)
def test_a_photo_is_turned_upright(tmp_path, name, options):
    upright = np.arange(6, dtype=np.uint8).reshape(3, 2) * 51
    exif = Image.Exif()
    exif[274] = 6
    path = save(Image.fromarray(np.rot90(upright)), tmp_path / name, exif=exif, **options)
    np.testing.assert_allclose(255 * wb.data.load(path).x[0, 0], upright)


@pytest.mark.parametrize(
    ("image", "options", "shade"),
    [
        (Image.new("L", (2, 2), 51), {}, 0.2),
        (Image.new("I;16", (2, 2), 13107), {}, 0.2),
        (Image.new("RGBA", (2, 2), (0, 0, 0, 204)), {}, 0.2),
        (Image.new("LA", (2, 2), (0, 0)), {}, 1),
        (Image.new("P", (2, 2), 0), {"transparency": 0}, 1),
    ],
)
def test_grey_deep_and_transparent_images_look_as_on_white_paper(tmp_path, image, options, shade):
    data = wb.data.load(save(image, tmp_path / "a.png", **options), model=taking(3, 2, 2))
    np.testing.assert_allclose(data.x, np.full((1, 3, 2, 2), shade), 1e-6)


def png(width, height, bits, colour_type, rows):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows))


def png_that_declares(side):
    return png(side, side, 8, 0, bytes(9))


@pytest.mark.parametrize(("channels", "colour_type"), [(1, 0), (3, 2), (4, 6)])
def test_a_12_bit_scan_keeps_every_shade_also_beside_8_bit_images(tmp_path, channels, colour_type):
    scan = np.random.default_rng(0).integers(0, 4096, (8, 6, channels))
    scan[..., 3:] = 65535
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in scan)
    (tmp_path / "b.png").write_bytes(png(6, 8, 16, colour_type, rows))
    for name in ("a.png", "c.png"):
        save(Image.new("L", (6, 8), 51), tmp_path / name)
    x = wb.data.load(tmp_path).x
    np.testing.assert_array_equal(np.rint(65535 * x[1]), scan[..., :3].transpose(2, 0, 1))
    np.testing.assert_allclose(x[::2], 0.2, 1e-6)


def test_a_white_drawing_on_transparency_shows_on_black(tmp_path):
    strokes = np.eye(4, dtype=np.uint8) * 255
    drawing = Image.fromarray(np.dstack([np.full((4, 4, 3), 255, np.uint8), strokes]))
    assert (wb.data.load(save(drawing, tmp_path / "a.png")).x == np.eye(4)).all()


def test_linked_folders_are_read_unless_they_lead_back(folder, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    save(Image.new("RGB", (12, 10)), elsewhere / "a.png")
    (folder / "red" / "more").symlink_to(elsewhere)
    (folder / "red" / "up").symlink_to(folder)
    (elsewhere / "again").symlink_to(elsewhere)
    assert wb.data.load(folder).y.tolist() == [0] * 4 + [1] * 5


def test_a_model_for_any_size_gets_images_as_it_was_trained_on_them(folder):
    text = """(float[N, 3, H, W] x) => (float[N, 2] y) {
        c = Conv(x, w) p = GlobalMaxPool(c) y = Flatten(p) }"""
    session = wb.TrainingSession(wb.load(parse(text, w=floats(2, 3, 3, 3))))
    session.fit(small := wb.data.load(folder, size=4).standardized(), progress=False)
    expected = session.evaluate(small)
    for plain in (wb.data.load(folder), wb.data.load(folder).standardized()):
        assert session.evaluate(plain) == pytest.approx(expected, rel=1e-4)
    assert wb.data.load(folder, model=session.to_model()).x.shape == (8, 3, 4, 4)
    session.fit(wb.data.load(folder, size=6), progress=False)
    assert wb.data.load(folder, model=session).x.shape == (8, 3, 6, 6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bad.jpg", b"not an image", "bad.jpg.*damaged"),
        ("phone.heic", b"\0\0\0\x18ftypheic", "phone.heic.*not supported"),
        ("cut.png", png_that_declares(50), "Cannot read the image .*cut.png"),
        ("huge.png", png_that_declares(13_000), "limit of 160,000,000 pixels"),
        ("huger.png", png_that_declares(99_000), "limit of 160,000,000 pixels"),
    ],
    ids=["damaged", "unsupported", "cut short", "huge", "huger"],
)
def test_an_image_that_cannot_be_read_is_named(folder, name, content, message):
    (folder / "red" / name).write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.data.load(folder)


def test_a_folder_of_training_and_test_folders_points_to_them(tmp_path):
    for part in ["train/a", "train/b", "test/b"]:
        save(Image.new("L", (2, 2) if "train" in part else (3, 3)), tmp_path / part / "0.png")
    with pytest.raises(wb.WorkbenchError, match=r"one level further down.*train'"):
        wb.data.load(tmp_path)
    test = wb.data.load(tmp_path / "test", like=wb.data.load(tmp_path / "train"))
    assert (test.x.shape, test.y.tolist(), test.class_names) == ((1, 1, 2, 2), [1], ["a", "b"])
