"""Whisper: the network, and the search for its best transcript."""
