"""Seconds of training until CCNet on ResNet-18 reaches 65 mIoU on CamVid: segkit, then mmsegmentation.

mmsegmentation gets segkit's ImageNet weights, batch, crop, scales, optimiser, schedule and class weights. Its schedule
is laid over a multiple of segkit's time. If it ends below the goal, the ratio is more than that multiple.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import peer
import timm
import torch
from measuring import processor

import segkit
from segkit.evaluation import ConfusionMatrix
from segkit.ops.hardware import Hardware
from segkit.runs import Run
from segkit.training.optimizer import learning_rate
from segkit.training.plan import Plan, make_plan

GOAL, VOID = 0.65, 11
CHECKS = 2
"""Validations, evenly spaced, for each side. Their time does not count."""

Curve = Iterator[tuple[int, float, float]]
"""Steps, seconds and mIoU."""


def ours(plan: Plan) -> Curve:
    with tempfile.TemporaryDirectory() as folder:
        lines = Run(segkit.train(plan.config, folder)).read_metrics()
    return ((line["step"], line["seconds"], line["miou"]) for line in lines if "miou" in line)


def their_model(plan: Plan) -> Any:
    settings = peer.config("ccnet")
    settings.model.backbone.update(type="ResNet", depth=18)
    settings.model.data_preprocessor.update(size=plan.config.train.crop, seg_pad_val=-1)
    for head, channels in ((settings.model.decode_head, 512), (settings.model.auxiliary_head, 256)):
        # Its weighted loss looks every label up in the weights, so "ignore" must be an index that exists.
        head.update(in_channels=channels, channels=channels // 4, num_classes=len(plan.labels), ignore_index=-1)
        head.loss_decode.update(class_weight=plan.class_weights.tolist(), avg_non_ignore=True)
    model = peer.new_model(settings)
    model.init_weights()
    model.backbone.load_state_dict(timm.create_model(plan.config.model.encoder, True, num_classes=0).state_dict())
    return model


def their_batches(plan: Plan) -> Iterator[Any]:
    from mmengine.runner import Runner

    config, loading = plan.config, peer.config("ccnet").train_dataloader
    loading.update(batch_size=config.train.batch_size, num_workers=0, persistent_workers=False)
    loading.dataset.update(
        type="BaseSegDataset",
        data_root=str(config.data.root),
        img_suffix=plan.training[0].image.suffix,
        metainfo={"classes": plan.labels.names, "palette": plan.labels.colors},
        data_prefix={"img_path": "train", "seg_map_path": "trainannot"},
    )
    loading.dataset.pipeline[2].update(scale=(480, 360), ratio_range=config.augment.scale)
    loading.dataset.pipeline[3].update(crop_size=config.train.crop, ignore_index=VOID)
    for batch in Runner.build_dataloader(loading, seed=0):
        for sample in batch["data_samples"]:
            sample.gt_sem_seg.data[sample.gt_sem_seg.data == VOID] = -1
        yield batch


@torch.no_grad()
def their_miou(model: Any, plan: Plan) -> float:
    counted = []
    for sample in plan.validation:
        image, truth = sample.read()
        result = model.eval().test_step({"inputs": [torch.from_numpy(image.copy()).permute(2, 0, 1).flip(0)]})[0]
        counted.append(ConfusionMatrix.of(truth, result.pred_sem_seg.data[0].byte().cpu().numpy(), len(plan.labels)))
    return float(sum(counted[1:], counted[0]).iou().mean())


def theirs(plan: Plan, hardware: Hardware, allowed: float) -> Curve:
    model, config, batches = their_model(plan).to(hardware.device), plan.config.train, their_batches(plan)
    groups = [
        {
            "params": [parameter for parameter in part.parameters() if (parameter.ndim > 1) == decays],
            "weight_decay": config.weight_decay * decays,
            "multiplier": 1 if part is model.backbone else config.head_lr_multiplier,
        }
        for part in (model.backbone, model.decode_head, model.auxiliary_head)
        for decays in (True, False)
    ]
    wrapper, steps, seconds = peer.wrap(torch.optim.AdamW(groups), hardware), 0, 0.0
    for check in range(1, CHECKS + 1):
        while seconds < allowed * check / CHECKS:
            started = time.perf_counter()
            for group in groups:
                group["lr"] = group["multiplier"] * learning_rate(1 + int(config.steps * seconds / allowed), config)
            peer.train_step(model.train(), next(batches), wrapper, hardware)
            steps, seconds = steps + 1, seconds + time.perf_counter() - started
        yield steps, seconds, their_miou(model, plan)


def time_to_goal(name: str, curve: Curve) -> float | None:
    for steps, seconds, miou in curve:
        print(f"{name}: {100 * miou:.1f} mIoU after {steps:,} steps and {seconds:,.0f} s", flush=True)
        if miou >= GOAL:
            return seconds
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=500, help="the length of segkit's schedule")
    parser.add_argument("--multiple", type=float, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(processor())
    keys = {
        "data.root": arguments.data,
        "train": {"steps": arguments.steps, "validate_every": arguments.steps // CHECKS},
    }
    defaults = Hardware.choose(precision="fp32")
    recipe = make_plan(segkit.load_config("camvid/ccnet_r18", keys), defaults)
    if (own := time_to_goal("segkit", ours(recipe))) is None:
        raise SystemExit("segkit ended below the goal. Give more --steps.")
    other = time_to_goal("mmsegmentation", theirs(recipe, defaults, arguments.multiple * own))
    print(f"Ratio: at most {other / own:.1f}x" if other else f"Ratio: more than {arguments.multiple:g}x")
