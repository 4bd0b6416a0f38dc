"""What is fitted to human scores: ties, a combination of metrics and intervals, and their calibration.json."""
