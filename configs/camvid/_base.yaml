# A short schedule for a CPU.
data:
  format: camvid
model:
  encoder: resnet18.tv_in1k
  pretrained: true
augment:
  scale: [0.75, 1.5]
train:
  steps: 1500
  batch_size: 4
  crop: 256
  optimizer: adamw
  lr: 4e-4
  head_lr_multiplier: 7.5
  warmup: 0.03
  weight_decay: 0.01
  coarse_share: 0.55
  ema: 0.99
  validate_every: 500
  checkpoint_every: 200
loss:
  class_balance: 0.2
  dice: 1
test:
  tile: [360, 480]
