# Non-local on Cityscapes with ResNet-50, on the published schedule.
base: _base.yaml
model:
  encoder: resnet50c
  head: nonlocal
