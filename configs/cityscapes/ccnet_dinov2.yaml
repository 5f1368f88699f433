# CCNet on Cityscapes with DINOv2's base transformer. Unmeasured.
base: ccnet_r50_fast.yaml
model:
  encoder: vit_base_patch14_reg4_dinov2.lvd142m
  output_stride: 16
  width: 256
train:
  coarse_share: 0
test:
  window: [512, 1024] # the crop's size, as the position embedding is stretched over the input
