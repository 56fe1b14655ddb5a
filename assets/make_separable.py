"""Trains the network of separable convolutions in this folder, on the images beside it.

python assets/make_separable.py
"""

from pathlib import Path

import workbench as wb
from workbench import nn

EPOCHS, STEPS_PER_EPOCH = 8, 94
SEED = 2  # with 0 or 1, 4 bits and one scale per tensor leave nothing for training to recover


def block(channels: int, kernel: int, **options: int) -> list:
    return [nn.Conv2d(channels, kernel, padding=kernel // 2, **options), nn.BatchNorm(), nn.ReLU()]


def separable(inputs: int, outputs: int, stride: int) -> list:
    return [*block(inputs, 3, groups=inputs, stride=stride), *block(outputs, 1)]


if __name__ == "__main__":
    flat = wb.data.fashion_mnist()[0]
    train = wb.data.Dataset(flat.x.reshape(-1, 1, 28, 28), flat.y, class_names=flat.class_names)
    stages = [(16, 32, 2), (32, 64, 2), (64, 128, 1), (128, 128, 1)]
    features = [*block(16, 3, stride=2), *(x for stage in stages for x in separable(*stage))]
    session = wb.TrainingSession(
        nn.sequential((1, 28, 28), [*features, nn.GlobalAvgPool(), nn.Dense(10)], seed=SEED),
        optimizer=wb.AdamW(lr=0.02),
        schedule=wb.schedules.Cosine(EPOCHS * STEPS_PER_EPOCH),
        batch_norm="batch",
    )
    session.fit(train, epochs=EPOCHS)
    session.export(Path(__file__).with_name("fashion_separable.onnx"))
