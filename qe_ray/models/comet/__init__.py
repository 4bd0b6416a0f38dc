"""COMET checkpoints: COMETKiwi, xCOMET and the regression models."""
