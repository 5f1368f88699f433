"""mmsegmentation's checkpoints: converting one, and fetching the published ones by name."""
