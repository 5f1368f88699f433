# A short schedule for a CPU.
data:
  format: camvid
  zoom: 1.15
model:
  encoder: resnet18.tv_in1k
  pretrained: true
  output_stride: 16
  detail: true
  dropout: 0
augment:
  scale: [0.67, 1.33]
  aimed_share: 0.6
train:
  steps: 2000
  batch_size: 4
  crop: 256
  optimizer: muon
  lr: 4e-4
  head_lr_multiplier: 7.5
  warmup: 0.03
  weight_decay: 0.01
  ema: 0.99
  validate_every: 500
  checkpoint_every: 200
loss:
  dice: 1
test:
  tile: [414, 552]
