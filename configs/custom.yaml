# Your own images: give the folder with --data. What is `auto` is picked from the data and the device.
data:
  format: custom
  zoom: auto
model:
  encoder: auto
  head: auto
  pretrained: true
  output_stride: auto
  detail: auto
  width: auto
  dropout: 0
augment:
  scale: [0.75, 1.5]
  aimed_share: 0.6
  turn: auto
train:
  steps: auto
  batch_size: auto
  crop: auto
  optimizer: muon
  lr: 4e-4
  head_lr_multiplier: 7.5
  frozen_blocks: auto
  held_out_share: auto
  warmup: 0.03
  weight_decay: 0.01
  ema: 0.99
  validate_every: auto
  checkpoint_every: auto
loss:
  class_balance: auto
  dice: 1
test:
  scales: auto
  tile: auto
  window: auto
  stride: auto
