"""Train the digit classifier in this folder, and write it with a few images that it has not seen.

Usage: pip install onnx scikit-learn torch && python train.py

The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI
Machine Learning Repository). Each has 8x8 pixels with values from 0 to 16.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
HELD_OUT = 300


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.3), nn.Linear(32 * 4 * 4, 10)),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(20):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return nn.Sequential(model, nn.Softmax(dim=1)).eval()


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images, labels = torch.tensor(digits.images, dtype=torch.float32)[:, None], torch.tensor(digits.target)
    model = train(images[:-HELD_OUT], labels[:-HELD_OUT])

    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    print(f"accuracy on {HELD_OUT} held-out images: {(model(images).argmax(1) == labels).float().mean():.1%}")
    torch.onnx.export(
        model,
        (images[:1],),
        FOLDER / "digits.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        dynamo=False,
    )
    # The first held-out image of each digit.
    samples = torch.stack([images[labels == digit][0] for digit in range(10)]).numpy()
    np.savetxt(FOLDER / "samples.txt", samples.reshape(10, 64), fmt="%d")
    np.save(FOLDER / "seven.npy", samples[7:8])


if __name__ == "__main__":
    main()
