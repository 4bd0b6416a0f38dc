"""The parts of `qe-ray run`: its splits, its folder and its record. commands/run.py puts them together."""
