"""rocmfix's own CPU-only MIGraphX: Debian's packages, unpacked into the user's cache folder."""

from rocmfix.migraphx.runtime.commands import download, install, remove
from rocmfix.migraphx.runtime.sources import SourceOptions

__all__ = ["SourceOptions", "download", "install", "remove"]
