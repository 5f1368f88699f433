# The published recipe: 80k steps on crops of 512x1024, tested on whole frames.
data:
  format: cityscapes
model:
  pretrained: true
train:
  steps: 80000
  batch_size: 8
  crop: [512, 1024]
  start_at_prior: false
  validate_every: 8000
loss:
  divisor: all # as mmsegmentation, whose scores the docs quote
test:
  tile: [1024, 2048]
