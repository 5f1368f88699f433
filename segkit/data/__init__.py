"""Datasets as they lie on disk, checked, and turned into a stream of training batches."""
