"""Freezing, and the loop that repairs what is left."""
