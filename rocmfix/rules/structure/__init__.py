"""Control flow, sequences, and how the file is spelled."""
