"""Searches that know nothing of models: bisecting, minimizing, and telling one failure from another."""
