# Squeeze-and-excitation on ADE20K with ResNet-50, on the published schedule.
base: _base.yaml
model:
  encoder: resnet50c
  head: se
