# A small, fast CCNet for your own images. Give it a trained run with --teacher.
base: custom.yaml
model:
  encoder: mobilenetv3_large_100.ra_in1k
  width: 64
train:
  steps: 1000
  lr: 8e-4
  head_lr_multiplier: 4
