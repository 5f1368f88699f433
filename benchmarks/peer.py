"""mmsegmentation 1.2.2 on current torch, for parity tests and benchmarks. `make parity` installs it in .peer/."""

import os
import sys
import types
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch.utils.data import DataLoader

FOLDER = Path(__file__).parents[1] / ".peer"
HEADS = {"fcn": "fcn", "ccnet": "ccnet", "danet": "danet", "nonlocal": "nonlocal_net"}


class _NoCompiledOperators(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return None


@cache
def activate() -> None:
    if not (FOLDER / "mmseg").is_dir():
        raise RuntimeError("mmsegmentation is not installed. Run `make parity`.")
    sys.path.append(str(FOLDER))
    placeholder = _NoCompiledOperators("mmcv._ext")
    placeholder.__spec__ = ModuleSpec("mmcv._ext", None)
    sys.modules["mmcv._ext"] = placeholder
    from mmseg.utils import register_all_modules

    register_all_modules()


def config(head: str, experiment: str = "4xb2-80k_cityscapes-512x1024") -> Any:
    activate()
    from mmengine import Config

    settings = Config.fromfile(FOLDER / f"mmseg/.mim/configs/{HEADS[head]}/{head}_r50-d8_{experiment}.py")
    settings.model.pretrained = None
    return settings


def new_model(settings: Any) -> Any:
    from mmengine.logging import MMLogger
    from mmengine.model import revert_sync_batchnorm
    from mmseg.registry import MODELS

    MMLogger.get_current_instance().setLevel("ERROR")
    return revert_sync_batchnorm(MODELS.build(settings.model))


def build(settings: Any) -> Any:
    """A model whose attention and residual branches are live. In a fresh one their scales are 0, which hides them."""
    torch.manual_seed(0)
    model = new_model(settings)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("gamma.scale"):
                parameter.fill_(0.7)
            elif "nl_block" in name and parameter.ndim == 4:
                parameter.normal_(std=0.05)
            elif name.endswith(("bn3.weight", "conv_out.bn.weight")):
                parameter.uniform_(0.2, 0.4)
        for norm in model.modules():
            if isinstance(norm, torch.nn.modules.batchnorm._BatchNorm):
                norm.momentum = 1.0
        model.train()(torch.nn.functional.interpolate(torch.randn(2, 3, 12, 16), (96, 128), mode="bilinear"))
    return model.eval()


class _Described(list[None]):
    """Of its dataset, a checkpoint keeps only the description."""

    metainfo: ClassVar = {"classes": [f"class {n}" for n in range(19)], "palette": [[n, n, n] for n in range(19)]}


def save(model: Any, settings: Any, path: Path) -> Path:
    """A checkpoint written by mmengine's Runner, as training would write it."""
    from mmengine.runner import IterBasedTrainLoop, Runner

    runner = Runner(model, str(path.parent), cfg=settings, default_scope="mmseg", log_level="ERROR")
    runner.message_hub.update_scalar("train/loss", 1.0)  # the pickled objects that weights_only refuses
    runner._train_loop = IterBasedTrainLoop(runner, DataLoader(_Described()), max_iters=1)
    runner.save_checkpoint(str(path.parent), path.name, save_optimizer=False, save_param_scheduler=False)
    return path


def wrap(optimizer: torch.optim.Optimizer, hardware: Any) -> Any:
    """Its wrapper for mixed precision takes only a GPU. On a CPU, `train_step` does without."""
    from mmengine.optim import AmpOptimWrapper, OptimWrapper

    if hardware.device.type == "cuda" and hardware.precision != "fp32":
        return AmpOptimWrapper(optimizer=optimizer, dtype={"bf16": "bfloat16", "fp16": "float16"}[hardware.precision])
    return OptimWrapper(optimizer)


def loss(model: Any, batch: Any) -> torch.Tensor:
    return model.parse_losses(model(**model.data_preprocessor(batch, True), mode="loss"))[0]


def train_step(model: Any, batch: Any, wrapper: Any, hardware: Any) -> float:
    if hardware.device.type == "cuda":
        return model.train_step(batch, wrapper)["loss"].item()
    with hardware.autocast():
        value = loss(model, batch)
    wrapper.update_params(value)
    return value.item()


def predict_file(checkpoint: str, image: str, device: str, precision: str, layout: str, out: str) -> None:
    """The least that its user would run for one mask."""
    activate()
    from mmengine.model import revert_sync_batchnorm
    from mmseg.apis import inference_model, init_model
    from PIL import Image

    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # or torch refuses the checkpoints that it writes
    settings = config("ccnet")
    settings.test_pipeline[1].scale = Image.open(image).size
    model = revert_sync_batchnorm(init_model(settings, checkpoint, device)).to(memory_format=getattr(torch, layout))
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    with torch.autocast(torch.device(device).type, dtype, enabled=precision != "fp32"):
        mask = inference_model(model, image).pred_sem_seg.data[0]
    Image.fromarray(mask.byte().cpu().numpy()).save(Path(out, "mask.png"))


if __name__ == "__main__":
    predict_file(*sys.argv[1:])
