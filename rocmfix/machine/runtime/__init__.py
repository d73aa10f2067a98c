"""rocmfix's own CPU-only MIGraphX: Debian's packages, unpacked into the user's cache folder."""

from rocmfix.machine.runtime.commands import download, install, remove
from rocmfix.machine.runtime.sources import SourceOptions

__all__ = ["SourceOptions", "download", "install", "remove"]
