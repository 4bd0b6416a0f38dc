"""Word scores for the rows of a table, and the choice of the layers or heads that give them."""
