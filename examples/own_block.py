"""Add an attention block, compare it with CCNet, and export it: `python examples/own_block.py`.

The file also serves as a plugin: `segkit train demo model.head=context --plugin examples/own_block.py`.
"""

import torch
from torch import Tensor, nn

import segkit


class GlobalContext(nn.Module):
    """Adds to every position one vector: a weighted mean of all positions (after Cao et al., "GCNet", 2019)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.score = nn.Conv2d(channels, 1, 1)
        self.transform = nn.Sequential(nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, channels))

    def forward(self, x: Tensor) -> Tensor:
        weights = self.score(x).flatten(1).softmax(1)
        context = torch.einsum("bcn,bn->bc", x.flatten(2), weights)
        return x + self.transform(context)[:, :, None, None]


segkit.register_block("context", GlobalContext)


def main(out: str = "runs/own-block", steps: int = 300, seeds: int = 2) -> None:
    print(segkit.ablate("demo", ["model.head=ccnet,context", f"train.steps={steps}"], seeds=seeds, out=out))
    segkit.export_onnx(f"{out}/model.head=context/seed-0", f"{out}/context.onnx")


if __name__ == "__main__":
    main()
