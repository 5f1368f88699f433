# DANet on Cityscapes with ResNet-101, on the published schedule.
base: _base.yaml
model:
  encoder: resnet101c
  head: danet
