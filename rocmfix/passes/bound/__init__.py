"""Turns a model whose sizes vary into one static model that serves every size up to a bound."""
