"""What a model is tried on, and how its results are held against those of the original."""
