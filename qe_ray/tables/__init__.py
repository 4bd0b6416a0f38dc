"""Any input as batches in one schema, and atomic writes."""
