"""Choosing ties: buckets, the partition of a source, fitting, and calibration.json."""
