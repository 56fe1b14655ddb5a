"""The golden files that nntrainer ships."""

import json

import pytest

from workbench.compat.nntrainer import check_golden, read_golden, write_golden

pytestmark = pytest.mark.outside_data


@pytest.fixture
def cases(outside_data):
    """Each case, and the arguments that describe it."""
    folder = outside_data / "nntrainer"
    listed = json.loads((folder / "cases.json").read_text())["cases"]
    assert len(listed) == 95
    return [
        (case, (folder / case["file"], case["layer"], case["properties"], case["input_shapes"]))
        for case in listed
    ]


def test_every_case_passes_and_so_do_the_sections_that_it_skips(cases):
    failures = []
    for case, arguments in cases:
        report = check_golden(*arguments, format=case["format"], **case["options"])
        if not (report and report.weight_gradients.passed and report.input_derivatives.passed):
            failures.append(f"{case['id']}: {report}")
    assert not failures, "\n".join(failures)


def test_the_records_have_the_shapes_that_nntrainer_gives_them(cases):
    for case, arguments in cases:
        golden = read_golden(*arguments, format=case["format"])
        order = (0, 3, 1, 2) if case["format"] == "nhwc" else (0, 1, 2, 3)
        for key, arrays in [("weight", golden.initial_weights), ("output", golden.outputs)]:
            shapes = [":".join(str(x.shape[axis]) for axis in order) for x in arrays.values()]
            assert shapes == case[f"{key}_shapes"], case["id"]
        trainable = [name in golden.weight_gradients for name in golden.initial_weights]
        assert trainable == case["trainable"], case["id"]


def test_dropout_also_meets_the_older_rule_that_most_elements_are_equal(cases, tmp_path):
    ((_, (path, *layer)),) = [item for item in cases if item[0]["options"]["dropout_match"]]
    theirs = read_golden(path, *layer)
    ours = write_golden(tmp_path / "dropout.nnlayergolden", *layer, inputs=theirs.inputs)
    for section in ("outputs", "input_derivatives"):
        (a,), (b,) = (getattr(golden, section).values() for golden in (ours, theirs))
        assert ((a == b) | (a == 0) | (b == 0)).all()
        assert (a == b).sum() >= int(0.6 * a.size)
