"""Rules that hold for any operator."""
