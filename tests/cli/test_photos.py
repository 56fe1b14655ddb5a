from pathlib import Path

import numpy as np
from PIL import Image

import workbench as wb
from tests.support import serve_as_hub


def test_a_network_from_the_hub_is_tuned_on_augmented_photos(workbench, monkeypatch):
    random = np.random.default_rng(0)
    for index in range(10):
        (folder := Path("photos", "ab"[index % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (12, 20, 3), np.uint8)).save(
            folder / f"{index}.png"
        )
    Path("hub").mkdir()
    layers = [wb.nn.Conv2d(2, 3), wb.nn.GlobalAvgPool(), wb.nn.Dense(1000)]
    wb.nn.sequential((3, 8, 8), layers).save("hub/net.onnx")
    serve_as_hub(Path("hub"), monkeypatch)

    plain = "train hf://us/ours/net.onnx --data photos --new-head --validation 0.2"
    assert "needs --preset imagenet" in workbench(f"{plain} --out plain.onnx").stderr
    line = f"{plain} --preset imagenet"
    assert "Leave out --scale" in workbench(f"{line} --scale --out a.onnx", code=2).stderr
    assert "--preset" not in workbench(f"{line} --epochs 2 --out still.onnx").stderr
    workbench(f"{line} --augment --epochs 2 --out whole.onnx")
    workbench(f"{line} --augment --epochs 1 --out parts.onnx")
    workbench(f"{line} --augment --epochs 2 --out parts.onnx --resume parts.checkpoint.safetensors")
    whole, parts, still = (Path(f"{x}.onnx").read_bytes() for x in ("whole", "parts", "still"))
    assert whole == parts != still

    workbench("run whole.onnx --input photos --out scores.npz")
    cropped = wb.data.load("photos", size=8, crop=0.875).x
    expected = wb.load("whole.onnx").run(cropped)["output"]
    np.testing.assert_array_equal(np.load("scores.npz")["output"], expected)
