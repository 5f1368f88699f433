# The published recipe: 160k steps on crops of 512x512, with images fitted inside 2048x512.
data:
  format: ade20k
model:
  pretrained: true
augment:
  fit: [2048, 512]
train:
  steps: 160000
  batch_size: 16
  crop: 512
  start_at_prior: false
  validate_every: 16000
loss:
  divisor: all # as mmsegmentation, whose scores the docs quote
test:
  fit: [2048, 512]
