"""`score --per-file`: the workers read and write the files, and the driver holds only their names."""
