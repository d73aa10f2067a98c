"""rocmfix's own CPU-only MIGraphX: Debian's packages, unpacked into the user's cache folder."""
