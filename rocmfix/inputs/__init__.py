"""The sizes and samples of a model's inputs, as people write them."""
