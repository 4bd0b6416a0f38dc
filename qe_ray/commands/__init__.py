"""One module for each public function. `run.py` shows the whole job."""
