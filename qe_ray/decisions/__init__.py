"""Acting on scores: which system, which candidate, which rows."""
