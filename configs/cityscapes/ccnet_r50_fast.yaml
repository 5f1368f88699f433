# CCNet on Cityscapes with ResNet-50, on a quarter of the steps. Unmeasured.
base: ccnet_r50.yaml
model:
  detail: true
augment:
  aimed_share: 0.5
train:
  steps: 20000
  optimizer: muon
  lr: 2e-4
  head_lr_multiplier: 5
  warmup: 0.03
  weight_decay: 0.05
  start_at_prior: true
  coarse_share: 0.7
  ema: 0.999
  validate_every: 4000
loss:
  divisor: valid
  dice: 1
