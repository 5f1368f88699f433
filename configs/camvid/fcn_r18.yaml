# FCN on CamVid with ResNet-18, short enough for a CPU.
base: _base.yaml
model:
  head: fcn
