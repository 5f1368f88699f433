"""Faster CPU twins of convolution and BatchNorm. Only the layers of `accelerate(model)` call them."""
