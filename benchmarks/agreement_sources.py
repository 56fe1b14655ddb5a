"""Records PyTorch's results for a few networks, and exports each with both exporters."""

import copy
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.workloads import AGREEMENT_OPTIMIZERS, AGREEMENT_STEPS


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class Gate(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * super().forward(x)


def normalized_conv(inputs: int, outputs: int, size: int = 3, **options: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def head(channels: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 5))


def resnet() -> nn.Module:
    def block(width: int) -> nn.Module:
        return Residual(normalized_conv(width, width), nn.ReLU(), normalized_conv(width, width))

    stem = normalized_conv(3, 8, 5, stride=2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    down = normalized_conv(8, 20, stride=2)
    return nn.Sequential(*stem, block(8), nn.ReLU(), down, block(20), nn.ReLU(), head(20))


def mobilenet() -> nn.Module:
    squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(24, 6, 1), nn.SiLU(), nn.Conv2d(6, 24, 1)
    block = Residual(
        *(normalized_conv(8, 24, 1), nn.ReLU6()),
        *(normalized_conv(24, 24, 5, groups=24), nn.Hardswish()),
        *(Gate(*squeeze, nn.Hardsigmoid()), normalized_conv(24, 8, 1)),
    )
    down = normalized_conv(8, 8, stride=2, groups=8)
    return nn.Sequential(normalized_conv(3, 8, stride=2), nn.Hardswish(), block, down, head(8))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.ReLU())
        self.below = nn.Sequential(
            *(nn.MaxPool2d(2), nn.Conv2d(8, 12, 3, padding=1), nn.ELU(), nn.AvgPool2d(2)),
            *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.ConvTranspose2d(12, 8, 4, 2, 1)),
        )
        self.leave = nn.Conv2d(16, 5, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = self.enter(x)
        return self.leave(torch.cat([skip, self.below(skip)], 1))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(30, 16), nn.Parameter(torch.zeros(1, 9, 16))
        layer = nn.TransformerEncoderLayer(16, 4, 32, 0.0, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.scores = nn.Linear(16, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.scores(self.encoder(self.tokens(x) + self.positions).mean(1))


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase]) -> None:
        super().__init__()
        self.layers = kind(6, 7, num_layers=2, bidirectional=True, batch_first=True)
        self.scores = nn.Linear(14, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.scores(self.layers(x)[0][:, -1])


def record(model: nn.Module, x: torch.Tensor, folder: Path) -> None:
    with torch.no_grad():  # no two weights are equal, so each can be found again by its value
        for tensor in model.state_dict().values():
            tensor += 0.1 * torch.rand(tensor.shape) if tensor.is_floating_point() else 0
    scores = model.eval()(x)
    y = torch.randint(5, (len(x), *scores.shape[2:]))
    nn.functional.cross_entropy(scores, y).backward()
    values, grads = (
        torch.cat([part(p).detach().ravel() for p in model.parameters()]).numpy()
        for part in (lambda p: p, lambda p: p.grad)
    )
    folder.mkdir()
    np.savez(folder / "recorded.npz", x=x.numpy(), y=y.numpy(), values=values, grads=grads)

    # With one sample, as people export, but without the folding that changes which weights there
    # are: BatchNorm into the convolution before it, and the first step of an unrolled RNN.
    names = {"input_names": ["input"], "output_names": ["output"], "verbose": False}
    torchscript = {"dynamo": False, "do_constant_folding": False}
    folds = any(isinstance(module, nn.BatchNorm2d | nn.RNN) for module in model.modules())
    torch.onnx.export(model, (x[:1],), folder / "TorchScript.onnx", **torchscript, **names)
    torch.onnx.export(model, (x[:1],), folder / "dynamo.onnx", optimize=not folds, **names)

    losses = {}
    for name, settings in AGREEMENT_OPTIMIZERS.items():
        trained = copy.deepcopy(model)
        optimizer = getattr(torch.optim, name)(trained.parameters(), **settings)
        losses[name] = []
        for _ in range(AGREEMENT_STEPS):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(trained(x), y)
            loss.backward()
            optimizer.step()
            losses[name].append(loss.item())
    (folder / "losses.json").write_text(json.dumps(losses))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    images, steps = torch.randn(4, 3, 16, 16), torch.randn(4, 5, 6)
    networks = {
        "ResNet": (resnet(), images),
        "MobileNet-like": (mobilenet(), images),
        "U-Net": (UNet(), images),
        "transformer": (Transformer(), torch.randint(30, (4, 9))),
        **{kind.__name__: (Recurrent(kind), steps) for kind in (nn.RNN, nn.LSTM, nn.GRU)},
    }
    for name, (model, x) in networks.items():
        record(model, x, Path(sys.argv[1]) / name)
