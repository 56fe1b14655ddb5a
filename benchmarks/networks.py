"""The workloads' networks, in PyTorch. Runs in the rivals' environment."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from benchmarks.workloads import DENSE_NETWORKS, MATMUL, VOCABULARY


def dense(widths: tuple[int, ...], activation: str) -> nn.Module:
    between = {"tanh": nn.Tanh, "relu": nn.ReLU}[activation]
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), between())]
    return nn.Sequential(*layers[:-1])


def cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 10)),
    )


def normalized_conv(inputs: int, outputs: int, size: int = 3, **options: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def head(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


class BasicBlock(nn.Module):
    """A block that widens also halves the image."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first = normalized_conv(inputs, outputs, stride=stride)
        self.second = normalized_conv(outputs, outputs)
        self.shortcut = (
            nn.Identity() if stride == 1 else normalized_conv(inputs, outputs, 1, stride=stride)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.second(functional.relu(self.first(x))) + self.shortcut(x))


def residual_stages(widths: tuple[int, ...], depth: int) -> list[nn.Module]:
    outputs = [width for width in widths for _ in range(depth)]
    return [BasicBlock(*sizes) for sizes in pairwise([widths[0], *outputs])]


def resnet20() -> nn.Module:
    stem = normalized_conv(3, 16), nn.ReLU()
    return nn.Sequential(*stem, *residual_stages((16, 32, 64), depth=3), head(64, 10))


def resnet18() -> nn.Module:
    stem = normalized_conv(3, 64, 7, stride=2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *residual_stages((64, 128, 256, 512), depth=2), head(512, 1000))


class InvertedResidual(nn.Sequential):
    """MobileNetV2's block: widen, filter each channel alone, and narrow again."""

    def __init__(self, inputs: int, outputs: int) -> None:
        wide, stride = 4 * inputs, 1 if inputs == outputs else 2
        super().__init__(
            *(normalized_conv(inputs, wide, 1), nn.ReLU6()),
            *(normalized_conv(wide, wide, stride=stride, groups=wide), nn.ReLU6()),
            normalized_conv(wide, outputs, 1),
        )
        self.adds_input = stride == 1

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x) if self.adds_input else super().forward(x)


def depthwise() -> nn.Module:
    blocks = [InvertedResidual(*sizes) for sizes in pairwise((16, 24, 24, 32, 32, 64, 64))]
    last = normalized_conv(64, 256, 1), nn.ReLU6()
    return nn.Sequential(normalized_conv(3, 16), nn.ReLU6(), *blocks, *last, head(256, 10))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        query, key, value = (
            part.view(batch, length, self.heads, -1).transpose(1, 2)
            for part in self.project(x).chunk(3, dim=-1)
        )
        attended = functional.scaled_dot_product_attention(query, key, value)
        x = self.first_norm(x + self.merge(attended.transpose(1, 2).reshape(batch, length, width)))
        return self.second_norm(x + self.feed_forward(x))


class Encoder(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, length: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        self.layers = nn.Sequential(*(EncoderLayer(width, heads) for _ in range(layers)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(self.tokens(x) + self.positions)


class TransformerClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder(layers=2, width=128, heads=4, length=64)
        self.scores = nn.Linear(128, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.scores(self.encoder(x).mean(1))


class LSTMClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, 64)
        self.lstm = nn.LSTM(64, 128, batch_first=True)
        self.scores = nn.Linear(128, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.scores(self.lstm(self.tokens(x))[0][:, -1])


_NETWORKS: dict[str, Callable[[], nn.Module]] = {
    **{name: partial(dense, *layout) for name, layout in DENSE_NETWORKS.items()},
    "CNN": cnn,
    "ResNet-20": resnet20,
    "ResNet-18": resnet18,
    "depthwise": depthwise,
    "transformer": TransformerClassifier,
    "encoder": partial(Encoder, layers=6, width=384, heads=12, length=128),
    "LSTM": LSTMClassifier,
    MATMUL.network: partial(nn.Linear, *MATMUL.input_shape, bias=False),
}


def network(name: str) -> nn.Module:
    """With the same weights in every process."""
    torch.manual_seed(0)
    model = _NETWORKS[name]()
    # Fresh norms hold only ones and zeros, which an exporter would merge and an engine could skip.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
            for tensor in layer.state_dict().values():
                if tensor.is_floating_point():
                    tensor += 0.05 * torch.randn(tensor.shape)
    return model
