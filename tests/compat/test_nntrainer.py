"""Golden files that the tests write, byte by byte or with `write_golden`."""

import struct

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, floats
from workbench.compat.nntrainer import check_golden, read_golden, write_golden

DENSE = ("fully_connected", ["unit=2"], ["4:1:1:3"])


def pack(records, count="<I", dtype="<f4"):
    return b"".join(struct.pack(count, x.size) + x.astype(dtype).tobytes() for x in records)


def dense_records():
    w, b, x, incoming = floats(3, 2), floats(2), floats(4, 3), np.full((4, 2), 2)
    gradients = [x.T @ incoming, incoming.sum(0)]
    return [w, b, x, x @ w + b, *gradients, w.copy(), b.copy(), incoming @ w.T]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "layer.nnlayergolden"


def test_a_file_made_with_numpy_passes_and_is_written_again(path):
    w, b, x, *_ = records = dense_records()
    path.write_bytes(pack(records))
    assert check_golden(path, *DENSE).passed
    write_golden(path, *DENSE, weights={"weight": w, "bias": b}, inputs={"input1": x})
    assert_close(np.fromfile(path, "<f4"), np.frombuffer(pack(records), "<f4"))


@pytest.mark.parametrize(
    ("number", "section", "record"),
    [
        (3, "outputs", "output1"),
        (4, "weight_gradients", "weight"),
        (6, "final_weights", "weight"),
        (8, "input_derivatives", "input1"),
    ],
)
@pytest.mark.parametrize("error", [3e-5, np.nan, np.inf])
def test_the_report_says_where_the_worst_error_lies(path, number, section, record, error):
    records = dense_records()
    records[number][2, 1] += error
    path.write_bytes(pack(records))
    report = check_golden(path, *DENSE)
    found = getattr(report, section)
    assert (report.passed, bool(report), repr(report).count("FAILED")) == (False, False, 2)
    assert (found.record, found.index[-1], np.prod(found.index[::2] + np.array(1))) == (
        record,
        1,
        3,
    )
    assert found.error == pytest.approx(error, rel=0.1, nan_ok=True)


@pytest.mark.parametrize(("number", "option"), [(5, "skip_grad"), (8, "skip_deriv")])
def test_a_skipped_section_does_not_decide(path, number, option):
    records = dense_records()
    records[number] += 1
    path.write_bytes(pack(records))
    assert not check_golden(path, *DENSE)
    assert check_golden(path, *DENSE, **{option: True})


def test_small_values_must_also_point_the_same_way(path):
    x = np.array([1e-6, 2e-6])
    path.write_bytes(pack([x, -x, np.full(2, 2)]))
    assert "cosine similarity -1" in repr(check_golden(path, "transpose", [], "2"))
    assert check_golden(path, "transpose", [], "2", skip_cosine=True)


def test_dropout_matches_another_mask_but_not_another_scale(path):
    golden = write_golden(path, "dropout", ["dropout_rate=0.5"], "60", seed=1)
    kept = golden.outputs["output1"] != 0
    assert 15 < kept.sum() < 45
    np.testing.assert_array_equal(golden.input_derivatives["input1"], 4 * kept)
    assert not check_golden(path, "dropout", ["dropout_rate=0.5"], "60")
    assert check_golden(path, "dropout", ["dropout_rate=0.5"], "60", dropout_match=True)
    assert not check_golden(path, "dropout", ["dropout_rate=0.4"], "60", dropout_match=True)


def test_moving_statistics_move_five_times(path):
    golden = write_golden(path, "batch_normalization", ["axis=2", "momentum=0.5"], "3:2:4:2")
    variance = golden.inputs["input1"].var((0, 1, 3), keepdims=True)
    expected = variance + (golden.initial_weights["moving_variance"] - variance) / 32
    assert_close(golden.final_weights["moving_variance"], expected)


@pytest.mark.parametrize(
    ("layer", "properties", "shapes", "output"),
    [
        ("fully_connected", "unit=3 disable_bias=true", "2:2:3:4", (2, 2, 3, 3)),
        ("conv2d", "filters=2 kernel_size=2,3 stride=1,2 padding=1,0", "2:3:4:5", (2, 2, 5, 2)),
        ("conv1d", "filters=2 kernel_size=3 padding=2", "2:3:1:5", (2, 2, 1, 7)),
        ("layer_normalization", "axis=1,3", "2:3:4:5", (2, 3, 4, 5)),
        ("dropout", "dropout_rate=1", "2:3", (1, 1, 2, 3)),
        ("embedding", "in_dim=4 out_dim=3", "2:1:1:6", (2, 1, 6, 3)),
        ("concat", "", "2:1:3:4,2:2:3:4", (2, 3, 3, 4)),
        ("reshape", "target_shape=6:2", "2:1:3:4", (2, 1, 6, 2)),
        ("gru", "unit=3 disable_bias=true return_sequences=true", "2:1:4:5", (2, 1, 4, 3)),
        ("lstmcell", "unit=3", "2:1:1:4,2:1:1:3,2:1:1:3", (2, 1, 1, 3)),
        ("attention", "causal_mask=true scaled_dot_product=true", "3:4,3:2,3:4", (1, 1, 3, 2)),
        (
            "multi_head_attention",
            "num_heads=2 projected_value_dim=3 return_attention_weight=after",
            "3:4,5:6,5:2,2:3:5",
            (1, 1, 3, 4),
        ),
    ],
)
def test_what_is_written_reads_back_and_passes(path, layer, properties, shapes, output):
    arguments = (path, layer, properties.split(), shapes)
    written = write_golden(*arguments)
    assert written.outputs["output1"].shape == output
    np.testing.assert_equal(vars(read_golden(*arguments)), vars(written))
    assert check_golden(*arguments)


def test_the_name_marks_a_file_as_float16(tmp_path):
    path = tmp_path / "fc_w16a16.nnlayergolden"
    path.write_bytes(pack(dense_records(), "<H", "<f2"))
    assert check_golden(path, *DENSE)
    with pytest.raises(wb.WorkbenchError, match="just if the file is float16"):
        check_golden(path.rename(tmp_path / "fc.nnlayergolden"), *DENSE)
    with pytest.raises(wb.WorkbenchError, match="reaches only 65,535"):
        write_golden(path, "transpose", [], "256:256")
    assert not path.exists()


def test_a_mixed_embedding_keeps_its_indices_in_float32(tmp_path):
    path, layer = tmp_path / "embedding_mixed_1", ("embedding", ["in_dim=3", "out_dim=2"], "5")
    write_golden(path, *layer)
    assert path.stat().st_size == 2 * (3 * 7 + 11) + 4 * 2 * 6
    assert check_golden(path, *layer)


def test_a_record_of_the_wrong_size_is_named(path):
    records = dense_records()
    records[5] = np.ones(3)
    path.write_bytes(pack(records))
    with pytest.raises(wb.WorkbenchError, match=r"record 6 \(weight gradients, 'bias'\) has 3 el"):
        check_golden(path, *DENSE)


def test_a_file_of_any_other_length_is_refused(path):
    whole = pack(dense_records())
    for content in [*(whole[:end] for end in range(0, len(whole), 7)), whole + b"\0", b"\xff" * 99]:
        path.write_bytes(content)
        with pytest.raises(wb.WorkbenchError, match="record"):
            read_golden(path, *DENSE)
    with pytest.raises(wb.WorkbenchError, match="There is no file"):
        read_golden(path.parent, *DENSE)


@pytest.mark.parametrize(
    "layer",
    [("embedding", ["in_dim=3", "out_dim=2"], "2"), ("batch_normalization", [], "2:1:1:1")],
    ids=lambda layer: layer[0],
)
def test_a_damaged_value_anywhere_fails_or_is_refused(path, layer):
    write_golden(path, *layer)
    whole = np.fromfile(path, "<f4")
    for place in range(whole.size):
        damaged = whole.copy()
        damaged[place] = [np.nan, -3e38, np.inf][place % 3]
        damaged.tofile(path)
        try:
            passed = check_golden(path, *layer).passed
        except wb.WorkbenchError:
            continue
        assert not passed, place


@pytest.mark.parametrize(
    ("layer", "properties", "shapes", "options", "message"),
    [
        ("conv2", [], "3", {}, "Did you mean"),
        ("fully_connected", [], "3", {}, "needs the property 'unit'"),
        ("fully_connected", ["unit=two"], "3", {}, "unit=two"),
        ("fully_connected", ["unit=2", "activation=relu"], "3", {}, "not support 'activation'"),
        ("fully_connected", ["unit=2", "weight_decay=0.1"], "3", {}, "Give 0"),
        ("fully_connected", ["unit=2"], "3:0", {}, "not a shape"),
        ("fully_connected", ["unit=2"], "3,3", {}, "input_shapes has 2"),
        ("fully_connected", ["unit=2"], "3", {"skip_grads": True}, "Did you mean 'skip_grad'"),
        ("fully_connected", ["unit=2"], "3", {"inference": "false"}, "True or False"),
        ("fully_connected", ["unit=2"], "3", {"weights": {"weight": np.ones((2, 3))}}, "shape"),
        ("fully_connected", ["unit=2"], "3", {"inputs": {"input1": [1, 2, np.inf]}}, "not finite"),
        ("embedding", ["in_dim=2", "out_dim=2"], "1", {"inputs": {"input1": [-1]}}, "0 to 1"),
        ("transpose", [], "3", {"format": "nhwc"}, "format"),
        ("addition", [], "2:1:1:3,1:1:1:3", {}, "one batch size"),
        ("lstm", ["unit=2"], "1:2:3:4", {}, "B:1:H:W"),
        ("lstm", ["unit=2", "bidirectional=true"], "3:4", {}, "one direction"),
    ],
)
def test_mistakes_are_explained(path, layer, properties, shapes, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        write_golden(path, layer, properties, shapes, **options)
