"""What this machine has: `doctor`, and the runtime that rocmfix installs from Debian."""
