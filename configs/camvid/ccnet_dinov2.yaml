# CCNet on CamVid with DINOv2's small transformer, short enough for a CPU.
base: ccnet_r18.yaml
data:
  zoom: 1.3
model:
  encoder: vit_small_patch14_reg4_dinov2.lvd142m
  width: 128
train:
  steps: 1400
  frozen_blocks: 6
loss:
  class_balance: 0.1
test:
  tile: [468, 624]
