"""What a model is, how a name finds its family, and one module or folder for each family."""
