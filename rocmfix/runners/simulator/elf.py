"""Which shared libraries a shared library or a program needs."""

from pathlib import Path

from rocmfix.errors import UnavailableError


def needed_libraries(library: Path) -> list[str]:
    # Slow to import, and only an install needs them.
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    try:
        with library.open("rb") as file:
            segments = [each for each in ELFFile(file).iter_segments() if isinstance(each, DynamicSegment)]
            tags = [tag for segment in segments for tag in segment.iter_tags("DT_NEEDED")]
            return [tag.needed for tag in tags]  # type: ignore[attr-defined]
    except ELFError:
        raise UnavailableError(f"{library.name} is not a 64-bit ELF library") from None
