"""For two processes of torchrun: a model that is converted as for several GPUs, with half of a batch on each process,
must give the outputs, gradients and running statistics of the plain model on the whole batch.

torch has SyncBatchNorm's kernels only for GPUs, so its formula stands in for its `forward`. What timm's subclass
adds to that, the activation, runs as it is.
"""

import copy
import gc
import weakref

import torch
import torch.distributed.nn.functional as collectives
from generated import enliven
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import segkit
from segkit.models.running import prepare
from segkit.runtime import distributed
from segkit.runtime.device import Hardware
from segkit.training.step import share_batch_norm

# All but the first have their activations inside timm's BatchNorm layers.
MODELS = [
    ("test_resnet", "ccnet"),
    ("test_efficientnet", "danet"),
    ("mobilenetv3_small_050", "unet"),
    ("regnetx_002", "sca"),
    ("resnetv2_18", "nonlocal"),
    ("test_byobnet", "fcn"),
]


def synchronised(norm, x):
    count = distributed.world_size() * x[:, 0].numel()
    mean = collectives.all_reduce(x.sum((0, 2, 3))) / count
    centred = x - mean[:, None, None]
    variance = collectives.all_reduce(centred.square().sum((0, 2, 3))) / count
    norm.running_mean.lerp_(mean.detach(), norm.momentum)
    norm.running_var.lerp_(variance.detach() * count / (count - 1), norm.momentum)
    norm.num_batches_tracked += 1
    return centred * (norm.weight * (variance + norm.eps).rsqrt())[:, None, None] + norm.bias[:, None, None]


def learn(model, images):
    outputs = model.outputs(images)
    sum(output.sin().sum() for output in outputs.values()).backward()
    gradients = [parameter.grad.flatten() for parameter in model.parameters() if parameter.grad is not None]
    return outputs["main"], torch.cat(gradients)


def compare(encoder, head):
    torch.manual_seed(0)
    plain = enliven(segkit.build_model(encoder, head, num_classes=3, width=16, dropout=0)).double()
    converted = copy.deepcopy(plain)
    share_batch_norm(converted)
    converted = prepare(converted, Hardware.choose("cpu", "fp32"))
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in converted.modules())

    images = torch.rand(4, 3, 64, 64, dtype=torch.float64)
    expected_logits, expected_gradient = learn(plain, images)
    logits, gradient = learn(converted, distributed.shard(images))
    torch.testing.assert_close(logits, distributed.shard(expected_logits))
    assert (distributed.summed(gradient) - expected_gradient).norm() < 1e-7 * expected_gradient.norm()
    assert list(converted.state_dict()) == list(plain.state_dict())
    torch.testing.assert_close(converted.state_dict(), plain.state_dict())


def abandoned_wrapper():
    """As training leaves one: no longer used, but in a cycle of references."""
    wrapper = DistributedDataParallel(nn.Linear(1, 1))
    wrapper.cycle = [wrapper]
    return weakref.ref(wrapper)


if __name__ == "__main__":
    gc.disable()
    nn.SyncBatchNorm.forward = synchronised
    with distributed.process_group("cpu"):
        wrapper = abandoned_wrapper()
        for encoder, head in MODELS:
            compare(encoder, head)
            if distributed.rank() == 0:
                print(encoder, "agrees")
    assert wrapper() is None, "it outlived its process group, and can hang when it is freed"
