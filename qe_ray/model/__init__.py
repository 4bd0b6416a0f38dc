"""From a checkpoint to scores on one device. Nothing here imports Ray or Arrow."""
