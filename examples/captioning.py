"""SCA as its paper uses it: an LSTM writes a caption, and its state guides attention at two depths of the encoder.

It learns to name the shapes of the demo's scenes from left to right, as in "circle then square".
Run it with `python examples/captioning.py`; it needs no download.
"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation as CBR

from segkit.attention import SCA
from segkit.data.sources.scenes import SHAPES, draw_scene

WORDS = ["<start>", "then", "<end>", *SHAPES]
LENGTH, WIDTH, STATE = 4, 32, 64


class Captioner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lower = nn.Sequential(CBR(3, 16, stride=2), CBR(16, WIDTH, stride=2), CBR(WIDTH, WIDTH, stride=2))
        # Attention weighs a position by what is there, so "the left one" needs positions to say where they are.
        self.place = nn.Parameter(torch.linspace(-1, 1, 8) * torch.randn(WIDTH, 1, 1))
        self.first, self.second = (SCA(WIDTH, "C-S", state_size=STATE, hidden=32) for _ in range(2))
        self.upper = nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.ReLU())
        self.embed = nn.Embedding(len(WORDS), WIDTH)
        self.cell = nn.LSTMCell(2 * WIDTH, STATE)
        self.next_word = nn.Linear(STATE, len(WORDS))

    def forward(self, images: Tensor, caption: Tensor | None = None) -> Tensor:
        """Logits [B,words,LENGTH]. Each step reads the true last word if a caption is given, else its own guess."""
        features = self.lower(images) + self.place
        h = c = images.new_zeros(len(images), STATE)
        word, logits = torch.zeros(len(images), dtype=torch.long), []
        for position in range(LENGTH):
            seen = self.second(self.upper(self.first(features, h)), h).mean((2, 3))  # the previous state guides both
            h, c = self.cell(torch.cat([self.embed(word), seen], 1), (h, c))
            logits.append(self.next_word(h))
            word = logits[-1].argmax(1) if caption is None else caption[:, position]
        return torch.stack(logits, 2)


def draw_batch(rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor]:
    scenes = [draw_scene(rng) for _ in range(count)]
    images = torch.from_numpy(np.stack([scene.image[::2, ::2] for scene in scenes])).permute(0, 3, 1, 2) / 255
    captions = [[scene.shapes[0], "then", scene.shapes[1], "<end>"] for scene in scenes]
    return images, torch.tensor([[WORDS.index(word) for word in caption] for caption in captions])


def main(steps: int) -> float:
    torch.manual_seed(0)
    model, rng = Captioner(), np.random.default_rng(0)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for step in range(1, steps + 1):
        images, captions = draw_batch(rng, 32)
        loss = F.cross_entropy(model(images, captions), captions)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    images, captions = draw_batch(np.random.default_rng(1), 500)
    with torch.no_grad():
        written = model.eval()(images).argmax(1)
    for pair in zip(written[:3], captions[:3], strict=True):
        print("wrote '{}' for '{}'".format(*(" ".join(WORDS[word] for word in words[:-1]) for words in pair)))
    score = (written == captions).all(1).float().mean().item()
    print(f"{score:.1%} of the captions of {len(images)} new scenes are exactly right (guessing: {1 / 9:.1%})")
    return score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    main(parser.parse_args().steps)
