"""A training and a validation split: those that the folder has, or whole groups of images held out."""
