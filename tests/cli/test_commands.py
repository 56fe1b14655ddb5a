import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import openpyxl
import pandas as pd
import pytest
from PIL import Image

import workbench as wb
from tests.support import floats, make_proto, node, run_onnxruntime
from tests.unsupported import H, X, with_unsupported
from workbench.cli.reporting import in_shell_words

TRAIN = "train model.onnx --data trees.csv --out out.onnx"


def test_info_describes_a_model(workbench):
    facts = json.loads(workbench("info model.onnx --json --nodes").stdout)
    assert facts["inputs"] == {"input": {"dtype": "float32", "shape": ["batch", 6]}}
    assert (facts["parameters"], len(facts["summary"])) == (93, 3)
    assert "input: float32 (batch, 6)" in workbench("info model.onnx").stdout


def test_info_names_unsupported_operators_which_run_and_train_refuse_first(workbench):
    assert "Unsupported" not in workbench("info model.onnx").stdout
    onnx.save(with_unsupported("function"), "model.onnx")
    facts = json.loads(workbench("info model.onnx --json --nodes").stdout)
    assert facts["unsupported_operators"] == {"vendor.Finish (opset 1)": 1}
    assert (facts["runs_up_to"], facts["parameters"], len(facts["summary"])) == (["h"], 12, 4)
    text = workbench("info model.onnx").stdout
    assert "Unsupported vendor.Finish (opset 1) ×1\nRuns up to  'h'\n" in text
    for line in ("run model.onnx -i absent.npy", "train model.onnx --data absent.csv --out o.onnx"):
        assert "not supported: vendor.Finish" in workbench(line, code=1).stderr
    np.save("x.npy", X)
    results = json.loads(workbench("run model.onnx -i x.npy --output h --json").stdout)
    np.testing.assert_allclose(results["h"], H, atol=1e-6)


def test_a_trained_model_takes_raw_columns_by_name_and_names_the_class(workbench, table):
    result = workbench(f"{TRAIN} --scale --validation 0.2 --epochs 60 --lr 0.03 --json")
    report = json.loads(result.stdout)
    assert (report["epochs"], len(report["history"]), report["out"]) == (60, 60, "out.onnx")
    assert report["val_accuracy"] > 0.8
    assert "\r" not in result.stderr  # no progress bar without a terminal

    table.iloc[:, ::-1].to_csv("new.csv", sep=";", decimal=",", index=False)
    printed = pd.read_csv(io.StringIO(workbench("run out.onnx --input new.csv").stdout))
    scores = run_onnxruntime("out.onnx", {"input": table[list("abcdef")].to_numpy()})["output"]
    np.testing.assert_allclose(printed.iloc[:, 1:], scores, atol=1e-4)
    assert list(printed) == ["prediction", "output[=1+1]", "output[ash]", "output[birch]"]
    assert (printed.prediction == table.kind.replace("=1+1", "'=1+1")).mean() > 0.9

    workbench("run out.onnx --input new.csv --out result.xlsx")
    cells = openpyxl.load_workbook("result.xlsx").active["A"]
    assert {cell.data_type for cell in cells} == {"s"}
    assert [cell.value for cell in cells[1:]] == [x.lstrip("'") for x in printed.prediction]


READERS = {
    "npy": np.load,
    "npz": lambda path: np.load(path)["output"],
    "json": lambda path: json.loads(Path(path).read_text())["output"],
    "csv": pd.read_csv,
    "tsv": lambda path: pd.read_csv(path, sep="\t"),
    "xlsx": pd.read_excel,
}


@pytest.mark.parametrize("suffix", READERS)
def test_run_writes_each_format_without_losing_digits(workbench, suffix):
    np.save("x.npy", x := floats(5, 6))
    workbench(f"run model.onnx --input x.npy --out y.{suffix}")
    written = np.asarray(READERS[suffix](f"y.{suffix}"), np.float32)
    np.testing.assert_array_equal(written, wb.load("model.onnx").run(x)["output"])


@pytest.mark.parametrize("free", [0, 1])
def test_run_cuts_a_long_table_into_batches_that_the_model_takes(workbench, free):
    x = floats(300, 2)
    wb.load(make_proto([node("Neg", ["x"], ["y"])], {"x": x[:1]}, ["y"], free=free)).save("m.onnx")
    np.savetxt("x.txt", x)
    assert json.loads(workbench("run m.onnx -i x.txt --json").stdout) == {"y": (-x).tolist()}


@pytest.mark.parametrize("roundings", [1, 2])
def test_run_takes_a_quantised_sigmoid_for_a_probability(workbench, roundings):
    def rounded(x, y):
        return [
            node("QuantizeLinear", [x, "scale"], [f"{x}_levels"]),
            node("DequantizeLinear", [f"{x}_levels", "scale"], [y]),
        ]

    nodes = [node("Sigmoid", ["x"], ["p"]), *rounded("p", "y" if roundings == 1 else "r")]
    nodes += [node("Flatten", ["r"], ["flat"]), *rounded("flat", "y")] * (roundings - 1)
    np.save("x.npy", x := np.float32([[-2], [2]]))
    proto = make_proto(nodes, {"x": x}, ["y"], {"scale": np.float32(1 / 255)}, free=1)
    proto.metadata_props.add(key="class_names", value='["no", "yes"]')
    wb.load(proto).save("m.onnx")
    assert json.loads(workbench("run m.onnx -i x.npy --json").stdout)["prediction"] == ["no", "yes"]


def test_run_feeds_several_inputs_by_name(workbench):
    feeds = {"a": np.float32([1, 0]), "b": np.float32([2, 0])}
    wb.load(make_proto([node("Div", ["a", "b"], ["y"])], feeds, ["y"])).save("m.onnx")
    np.savez("in.npz", **feeds)
    Path("in.json").write_text('{"a": [1, 0], "b": [2, 0]}')
    for name in ("in.npz", "in.json"):
        assert json.loads(workbench(f"run m.onnx -i {name} --json").stdout) == {"y": [0.5, None]}


def test_a_folder_of_images_trains_a_new_head(workbench):
    wb.nn.sequential((3, 4, 4), [wb.nn.Flatten(), wb.nn.Dense(10)]).save("m.onnx")
    for colour in ("red", "blue"):
        Path("photos", colour).mkdir(parents=True)
        Image.new("RGB", (9, 7), colour).save(f"photos/{colour}/0.jpg")
    workbench("train m.onnx -d photos --new-head --epochs 20 --lr 0.05 -o out.onnx")
    results = json.loads(workbench("run out.onnx -i photos --json").stdout)
    assert results["prediction"] == [Path(file).parent.name for file in results["file"]]
    assert np.shape(results["output"]) == (2, 2)


@pytest.mark.parametrize(("label", "loss"), [("a", "mse"), ("big", "bce_with_logits")])
def test_one_output_gets_the_loss_that_suits_its_labels(workbench, table, label, loss):
    wb.nn.sequential((2,), [wb.nn.Dense(1)]).save("model.onnx")
    table.assign(big=np.where(table.a > 100, "yes", "no")).to_csv("trees.csv", index=False)
    assert f"loss {loss}" in workbench(f"{TRAIN} --label {label} --features b --features c").stderr


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("info none.onnx", 1, "no file"),
        ("info trees.csv", 1, "trees.csv"),
        ("run model.onnx -i trees.csv", 1, "--ignore kind"),
        ("run model.onnx -i model.onnx", 1, "model.onnx"),
        ("run model.onnx -i trees.csv -o trees.csv", 2, "would overwrite"),
        ("run model.onnx -i trees.csv -o y.pdf", 2, "must end in"),
        (f"{TRAIN} --label knd", 1, "Did you mean 'kind'"),
        (f"{TRAIN} --ignore a", 1, "5 features"),
        (f"{TRAIN} --missing mean", 2, "drop or a number"),
        (f"{TRAIN} --validation 20", 2, "fraction"),
        (f"{TRAIN} --lr -1", 2, "lr"),
        (f"{TRAIN} --resume none", 1, "no checkpoint"),
        (f"{TRAIN} --out none/out.onnx", 1, "no folder"),
        (f"{TRAIN} --optimizer sgd --lr 1e37 --epochs 9", 3, "step was not taken"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(workbench, line, code, message):
    result = workbench(line, "--json", code=code)
    assert message in result.stderr
    assert message in json.loads(result.stdout)["message"]
    assert not Path("out.onnx").exists()


def test_advice_is_given_in_the_words_of_the_shell():
    advice = (
        """Pass ignore="it's", missing=0, classes=['a b', 'c'] or classes=True; not 'size=3'."""
    )
    assert in_shell_words(advice) == (
        """Pass --ignore 'it'"'"'s', --missing 0, --class 'a b' --class c or --classes; not """
        "'size=3'."
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_leaves_a_checkpoint_from_which_the_run_finishes_exactly(workbench):
    line = f"{TRAIN} --scale --validation 0.2 --batch-size 5 --epochs"
    command = [sys.executable, "-m", "workbench", *line.split(), "100000", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        next(text for text in process.stderr if text.startswith(b"Epoch 2/"))
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert (process.returncode, Path("out.onnx").exists()) == (130, False)
    assert errors.endswith(b"--resume out.checkpoint.safetensors\n")

    total = str(errors.count(b"Epoch") + 6)
    workbench(line, total, "--resume", json.loads(output)["checkpoint"])
    workbench(line, total, "--out", "unbroken.onnx")
    assert Path("out.onnx").read_bytes() == Path("unbroken.onnx").read_bytes()


@pytest.mark.parametrize("command", ["info", "run", "train"])
def test_a_command_explains_itself_and_names_what_is_missing(workbench, command):
    assert "MODEL" in workbench(f"{command} --help").output
    assert "Missing argument" in workbench(command, code=2).output
