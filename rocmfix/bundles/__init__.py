"""Bug reports: minimal reproducers, the environment and the archive."""
