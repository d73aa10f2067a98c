"""One problem a file: its page, its detection and its repairs."""
