import gzip
import io
import pickle
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import workbench as wb
from tests.support import floats
from workbench.data import archives, array_files

X, Y = floats(6, 3), np.array([0, 1, 2, 0, 1, 2])
PIXELS = np.arange(6 * 4 * 4, dtype=np.uint8).reshape(6, 4, 4)


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"y": Y, "X": X}, {}),
        ({"arr_0": X, "arr_1": Y}, {}),
        ({"spectra": X, "labels": Y}, {}),
        ({"kind": Y, "spectra": X}, {"label": "kind"}),
        ({"x_train": X, "y_train": Y, "x_test": X[:1], "y_test": Y[:1]}, {"label": "y_train"}),
        ({"x": X, "y": np.array(list("abcabc"))}, {}),
        ({"x": X, "y": Y + 1}, {"classes": True}),
    ],
)
def test_an_npz_files_arrays_are_told_apart_by_name(tmp_path, arrays, options):
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    data = wb.data.load(tmp_path / "data.npz", **options)
    assert (data.x.tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_a": X, "y_a": Y, "x_b": X, "y_b": Y}, "features='x_a' and label='y_a'"),
        ({"x": X, "y": Y.astype(object)}, "pickled"),
        ({"x": X, "y": Y[:5]}, "one row per sample"),
    ],
)
def test_an_npz_file_that_does_not_say_what_it_holds_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.data.load(tmp_path / "data.npz")


def test_an_arrays_labels_are_a_file_beside_it_a_named_file_or_a_column(tmp_path):
    for name, array in {"X_train": X, "y_train": Y, "other": Y[::-1], "all": np.c_[Y, X]}.items():
        np.save(tmp_path / name, array)
    assert wb.data.load(tmp_path / "X_train.npy").y.tolist() == Y.tolist()
    assert wb.data.load(tmp_path / "X_train.npy", "other.npy").y.tolist() == Y[::-1].tolist()
    data = wb.data.load(tmp_path / "all.npy", 0)
    assert (data.x.tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())
    session = wb.TrainingSession(wb.nn.sequential((4,), [wb.nn.Dense(3)]))
    with pytest.raises(wb.WorkbenchError, match="no labels"):
        session.fit(wb.data.load(tmp_path / "all.npy"))


def test_idx_images_find_their_labels_and_fit_the_model(tmp_path):
    images = tmp_path / "t10k-images-idx3-ubyte.gz"
    images.write_bytes(gzip.compress(idx(PIXELS)))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(Y.astype(np.uint8)))
    data = wb.data.load(images)
    np.testing.assert_array_equal(data.x, PIXELS / np.float32(255), strict=True)
    np.testing.assert_array_equal(data.y, Y, strict=True)
    model = wb.nn.sequential((16,), [wb.nn.Dense(3)])
    assert wb.data.load(images, model=model).x.tolist() == data.x.reshape(6, 16).tolist()
    assert wb.TrainingSession(model).evaluate(data)["loss"] > 0


def npy_header(shape):
    stream = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue()


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        idx(PIXELS)[:-1],
        idx(PIXELS)[:6],
        gzip.compress(idx(PIXELS))[:-9],
        npy_header((10**6, 10**6)),
        npy_header((2, 2))[:30],
        zipped({"x.npy": npy_header((10**6, 10**6))}),
    ],
    ids=["idx", "idx header", "gzip", "npy", "npy header", "npz"],
)
def test_a_file_with_less_than_it_declares_is_refused(tmp_path, content):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match="damaged or cut short"):
        wb.data.load(tmp_path / "data")


@pytest.mark.parametrize("member", [None, "x.npy", "xl/sharedStrings.xml"])
def test_an_archive_that_expands_hugely_is_refused(tmp_path, monkeypatch, member):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 1 << 20)
    zeros = bytes(4 << 20)
    (tmp_path / "data").write_bytes(zipped({member: zeros}) if member else gzip.compress(zeros))
    with pytest.raises(wb.WorkbenchError, match="limit is 500 times"):
        wb.data.load(tmp_path / "data")


def test_parts_of_a_mapped_array_equal_those_of_one_in_memory(tmp_path):
    x, y = floats(5000, 1024), np.arange(5000) % 3
    np.save(tmp_path / "x", x)
    np.save(tmp_path / "y", y)
    mapped = wb.data.load(tmp_path / "x.npy")
    assert not isinstance(mapped.x, np.ndarray)
    for ours, plain in zip(
        mapped.split(0.9, scale=True), wb.data.Dataset(x, y).split(0.9, scale=True), strict=True
    ):
        assert not isinstance(ours.x, np.ndarray)
        for key in [3, -1, np.s_[2:9], np.s_[:, 5], np.s_[4, 1:3], [7, 1], ours.y == 1, ...]:
            np.testing.assert_array_equal(ours.x[key], plain.x[key], strict=True)
        assert (ours.x * 2).max() == 2 * ours.x.max() == 2 * plain.x.max()


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Saves an array, and loads it as one that is too large to read whole."""
    monkeypatch.setattr(array_files, "LEFT_IN_FILE_ABOVE", 0)

    def load(x, y=None):
        np.save(tmp_path / "x.npy", x)
        np.save(tmp_path / "y.npy", np.arange(len(x)) % 2 if y is None else y)
        return wb.data.load(tmp_path / "x.npy")

    return load


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(9000, 1), (900, 3, 500)])
def test_any_rows_of_a_large_file_are_those_of_its_array(large, shape, order):
    x = np.asarray(floats(*shape), ">f4", order)
    stored, scattered = large(x).x, np.random.default_rng(0).integers(-len(x), len(x), 40)
    sparse = np.arange(len(x)) % 50 == 1
    for key in [-1, np.s_[::-7], np.s_[5:5], [3, 3, 0], [], scattered, sparse, np.s_[:, 0]]:
        np.testing.assert_array_equal(stored[key], x[key], strict=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(stored)), x)
    with pytest.raises(IndexError):
        stored[[len(x)]]


def test_large_labels_may_be_text(large):
    data = large(floats(60, 2), np.array(["no", "yes"] * 30))
    assert (data.class_names, data.y[:3].tolist()) == (["no", "yes"], [0, 1, 0])


@pytest.mark.parametrize("rows", [10, 5000])
def test_a_large_file_that_is_saved_again_is_refused_by_name(large, tmp_path, rows):
    data = large(floats(5000, 6))
    session = wb.TrainingSession(wb.nn.sequential((6,), [wb.nn.Dense(2)]))
    session.fit(data, progress=False)
    np.save(tmp_path / "x.npy", floats(rows, 6, seed=1))
    for use in (lambda: data.x[:5], lambda: data.x[-1], lambda: session.evaluate(data)):
        with pytest.raises(wb.WorkbenchError, match=r"x\.npy' was written to"):
            use()


def test_a_large_file_may_be_deleted_and_one_in_column_order_even_saved_again(large, tmp_path):
    x = floats(5000, 6)
    by_rows = large(x)
    (tmp_path / "x.npy").unlink()
    by_columns = large(np.asfortranarray(x))
    np.save(tmp_path / "x.npy", x[:1])
    for data in (by_rows, by_columns):
        np.testing.assert_array_equal(data.x[:], x)


CAPPED = """
import re, resource, numpy as np, workbench as wb
session = wb.TrainingSession(wb.nn.sequential((4096,), [wb.nn.Dense(2)]))
session.fit(wb.data.Dataset(np.ones((9, 4096), "f"), [0] * 9), progress=False)  # compiles
used = int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (160 << 20),) * 2)
data = wb.data.load("x.npy")
try:
    data.x.copy()
except MemoryError:
    train, test = data.split(0.9, scale=True)
    print(session.fit(train, batch_size=256, validation=test).metrics[0]["val_accuracy"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory apart from files")
def test_an_array_larger_than_the_memory_cap_trains(tmp_path):
    y = np.arange(20_000) % 2
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (len(y), 4096))  # 312 MiB
    x[:, :64] = y[:, None]
    np.save(tmp_path / "y", y)
    assert float(subprocess.check_output([sys.executable, "-c", CAPPED], cwd=tmp_path)) == 1
