"""What a command leaves: its files, its report, and the commands to run next."""
