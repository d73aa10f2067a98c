"""The functions behind the commands. Only what `rocmfix` itself exports is public."""
