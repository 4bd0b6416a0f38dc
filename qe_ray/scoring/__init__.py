"""Tables through Ray Data: plan, actors, finished parts, assemble. `job.py` shows the order."""
