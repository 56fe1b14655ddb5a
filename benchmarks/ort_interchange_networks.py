"""Small networks of each kind, as PyTorch exports them. Runs in the rivals' environment."""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

CLASSES = 5
BATCH_SIZES = (4, 1, 7, 3)  # the last is for the eval step


def mlp() -> nn.Module:
    layers = [nn.Linear(12, 16), nn.PReLU(), nn.Linear(16, 16), nn.ELU(), nn.LayerNorm(16)]
    return nn.Sequential(*layers, nn.Linear(16, 16), nn.Mish(), nn.Linear(16, CLASSES))


def cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU6(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, padding=1, groups=4), nn.BatchNorm2d(8), nn.Hardswish()),
        *(nn.AvgPool2d(3, 2, 1), nn.Conv2d(8, 6, 1), nn.SiLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(6, CLASSES)),
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.top = nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.GELU()
        )
        self.middle = nn.Sequential(nn.Conv2d(4, 8, 3, 2, 1), nn.InstanceNorm2d(8, affine=True))
        self.bottom = nn.Sequential(nn.MaxPool2d(2), nn.ConvTranspose2d(8, 8, 2, 2), nn.Tanh())
        self.head = nn.Conv2d(12, CLASSES, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        top = self.top(image)
        middle = self.middle(top)
        up = functional.interpolate(middle + self.bottom(middle), top.shape[2:], mode="bilinear")
        return self.head(torch.cat([top, up], 1))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.places = nn.Embedding(20, 16), nn.Parameter(torch.randn(1, 16, 16))
        self.first = nn.Parameter(torch.randn(1, 1, 16))
        self.qkv, self.head = nn.Linear(16, 48), nn.Linear(16, CLASSES)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        batch, length = tokens.shape
        x = self.embedding(tokens) + self.places[:, :length]
        q, k, v = (t.view(batch, length, 2, 8).transpose(1, 2) for t in self.qkv(x).split(16, 2))
        scores = (q @ k.transpose(2, 3)).masked_fill(tokens[:, None, None] == 0, -1e4)
        x = x + (scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, 16)
        x = self.block(torch.cat([self.first.expand(batch, -1, -1), x], 1))
        return self.head(x[:, 0] + x.amax(1))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True)
        self.gru, self.rnn = nn.GRU(12, 6, batch_first=True), nn.RNN(6, 6, batch_first=True)
        self.head = nn.Linear(6, CLASSES)

    def forward(self, series: torch.Tensor) -> torch.Tensor:
        steps, last = self.gru(self.lstm(series)[0])
        return self.head(self.rnn(steps)[0][:, -1] + last[0])


NETWORKS = {
    "mlp": (mlp, lambda n: torch.randn(n, 12), 17),
    "cnn": (cnn, lambda n: torch.randn(n, 3, 12, 12), 17),
    "u-net": (UNet, lambda n: torch.randn(n, 3, 8, 12), 18),
    "transformer": (Transformer, lambda n: torch.randint(20, (n, 9)), 20),
    "recurrent": (Recurrent, lambda n: torch.randn(n, 7, 4), 12),
}


def export(name: str, folder: Path) -> None:
    """Writes the network in training and in eval mode, and batches for it."""
    torch.manual_seed(0)
    make, sample, opset = NETWORKS[name]
    network, batches = make(), {}
    for tensor in network.state_dict().values():  # or the exporter would merge equal ones
        tensor += 0.1 * torch.rand(tensor.shape) if tensor.is_floating_point() else 0
    for index, size in enumerate(BATCH_SIZES):
        x = sample(size)
        labels = torch.randint(CLASSES, network(x)[:, 0].shape)
        batches |= {f"input{index}": x.numpy(), f"labels{index}": labels.numpy()}
    np.savez(folder / "batches.npz", **batches)
    for mode in (torch.onnx.TrainingMode.TRAINING, torch.onnx.TrainingMode.EVAL):
        torch.onnx.export(
            network,
            (sample(2),),
            folder / f"forward_{mode.name.lower()}.onnx",
            input_names=["input"],
            output_names=["scores"],
            dynamic_axes={"input": {0: "batch"}, "scores": {0: "batch"}},
            opset_version=opset,
            training=mode,
            do_constant_folding=False,
            dynamo=False,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for network_name in NETWORKS:
        (Path(sys.argv[1]) / network_name).mkdir()
        export(network_name, Path(sys.argv[1]) / network_name)
