"""Reading and writing: messages, bags, folders, calibration, clouds and trajectories."""
