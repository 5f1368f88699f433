# A tiny CCNet on generated scenes that need context: a minute on a CPU, with no download.
data:
  format: scenes
model:
  encoder: test_resnet # timm's smallest ResNet
  head: ccnet
  width: 64
  dropout: 0
  aux: false # it would have to guess: only the head can see a shape's marker
augment:
  scale: 1
  max_class_share: 1
  photometric: false # colour is the label
train:
  steps: 300
  batch_size: 8
  crop: 128
  optimizer: adamw
  lr: 4e-3
  warmup: 0.05
  weight_decay: 0.01
  validate_every: 100
loss:
  class_balance: 0.3
test:
  tile: 256
