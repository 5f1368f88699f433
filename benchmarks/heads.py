"""Each head's parameters, FLOPs, time and memory for one 360x480 frame on ResNet-18: python benchmarks/heads.py"""

import sys

from measuring import extra_cost, processor, run_python

HEADS = ("fcn", "ccnet", "danet", "nonlocal", "se", "cbam", "sca")
SIZE = (360, 480)


def measure(head: str) -> None:
    import numpy as np
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    import segkit
    from segkit.inference.networks.torch import TorchNetwork
    from segkit.runtime.device import Hardware

    model = segkit.build_model("resnet18", head, num_classes=11, aux=False).eval()
    network, image = TorchNetwork(model, Hardware.choose("cpu", "fp32")), np.zeros((1, *SIZE, 3), np.uint8)
    seconds, megabytes = zip(*(extra_cost(lambda: network(image)) for _ in range(5)), strict=True)
    with FlopCounterMode(display=False) as counter:
        model.to("meta").outputs(torch.zeros(1, 3, *SIZE, device="meta"))
    parameters, flops = sum(p.numel() for p in model.parameters()) / 1e6, counter.get_total_flops() / 1e9
    print(f"| {head} | {parameters:.2f} | {flops:.0f} | {min(seconds):.2f} | {megabytes[0]:.0f} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        print(f"{processor()}\n| Head | Parameters (M) | GFLOP | Seconds | Extra MB |")
        for name in HEADS:
            print(run_python(__file__, name).output, end="", flush=True)
