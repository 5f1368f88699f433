"""How many times as long as a run of camvid/ccnet_r18 does mmsegmentation need to reach 65 mIoU on CamVid?

It gets the run's ImageNet weights, batch, crop, scales, zoom, optimisers and rates, and for each allowance a whole
schedule. It has neither aimed crops nor Dice, so it gets segkit's class weights in their place.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import peer
import timm
import torch
from measuring import processor

import segkit
from segkit.evaluation import ConfusionMatrix
from segkit.io.runs import Run
from segkit.runtime.device import Hardware
from segkit.training.optimizer import build_optimizers, descend, learning_rate
from segkit.training.own_parts import OwnParts
from segkit.training.plan import Plan, make_plan

GOAL, VOID = 0.65, 11
CLASS_BALANCE = 0.2


def their_model(plan: Plan) -> Any:
    torch.manual_seed(0)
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
    scales = tuple(config.data.zoom * scale for scale in config.augment.scale)
    loading.dataset.pipeline[2].update(scale=(480, 360), ratio_range=scales)
    loading.dataset.pipeline[3].update(crop_size=config.train.crop, ignore_index=VOID)
    for batch in Runner.build_dataloader(loading, seed=0):
        for sample in batch["data_samples"]:
            sample.gt_sem_seg.data[sample.gt_sem_seg.data == VOID] = -1
        yield batch


@torch.no_grad()
def their_miou(model: Any, plan: Plan) -> float:
    from mmseg.structures import SegDataSample

    counted = []
    for sample in plan.validation:
        image, truth = sample.read(plan.labels)
        zoomed = cv2.resize(image, None, fx=plan.config.data.zoom, fy=plan.config.data.zoom)
        batch = {"inputs": [torch.from_numpy(zoomed).permute(2, 0, 1).flip(0)]}
        shapes = {"ori_shape": truth.shape, "img_shape": zoomed.shape[:2]}
        result = model.eval().test_step({**batch, "data_samples": [SegDataSample(metainfo=shapes)]})[0]
        counted.append(ConfusionMatrix.of(truth, result.pred_sem_seg.data[0].byte().cpu().numpy(), len(plan.labels)))
    return float(sum(counted[1:], counted[0]).iou().mean())


def train_theirs(plan: Plan, hardware: Hardware, allowed: float) -> tuple[Any, int]:
    model, config, batches = their_model(plan).to(hardware.device).train(), plan.config.train, their_batches(plan)
    classifiers = [model.decode_head.conv_seg, model.auxiliary_head.conv_seg]
    optimizers = build_optimizers(model, config, set(model.backbone.parameters()), classifiers).values()
    steps, started = 0, time.perf_counter()
    while (share := (time.perf_counter() - started) / allowed) < 1:
        model.zero_grad()
        loss = peer.loss(model, next(batches))
        loss.backward()
        descend(optimizers, learning_rate(1 + int(config.steps * share), config), unless=~loss.isfinite())
        steps += 1
    return model, steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="made on this machine")
    parser.add_argument("--multiples", type=float, nargs="+", default=[2, 4, 8], help="of segkit's time, tried in turn")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    ours = next((line for line in Run(arguments.run).read_metrics() if line.get("miou", 0) >= GOAL), None)
    if ours is None:
        parser.error(f"no validation of {arguments.run} reached {GOAL:.0%}")
    print(processor())
    print(f"segkit: {100 * ours['miou']:.1f} mIoU after {ours['step']:,} steps and {ours['seconds']:,.0f} s")
    defaults = Hardware.choose(precision="fp32")
    recipe = make_plan(segkit.load_config(arguments.run, {"loss.class_balance": CLASS_BALANCE}), OwnParts(), defaults)
    for seconds in (multiple * ours["seconds"] for multiple in arguments.multiples):
        theirs, count = train_theirs(recipe, defaults, seconds)
        miou = their_miou(theirs, recipe)
        print(f"mmsegmentation: {100 * miou:.1f} mIoU after {count:,} steps and {seconds:,.0f} s", flush=True)
        if miou >= GOAL:
            break
