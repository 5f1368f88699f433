# A short schedule for a CPU.
data:
  format: camvid
model:
  encoder: resnet18.tv_in1k
  pretrained: true
augment:
  fit: [720, 540] # 1.5 times the frames, so that poles and signs survive stride 8
  scale: [0.6, 1.3]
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
  validate_every: 1000
  checkpoint_every: 200
loss:
  class_balance: 0.35
test:
  fit: [720, 540]
