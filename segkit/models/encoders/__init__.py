"""Encoders: from normalised images to feature maps. `base.Encoder` is the contract, and each kind has a file."""
