"""The tensor functions behind the attention blocks and the losses. They are plain torch, and run on any device.

`triton/` holds GPU twins of some, which the plain function calls when asked to. `cpu/` holds twins of torch's own
layers, which only `accelerate(model)` puts into a model.
"""
