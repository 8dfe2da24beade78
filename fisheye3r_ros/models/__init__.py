"""The networks: one attention block with calibration tokens, and the backbones made of it."""
