"""The GPUs, as the kernel describes them. This needs no ROCm tool and no access to the devices."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path

from rocmfix.files import system_text

_VENDORS = {0x1002: "AMD", 0x1D94: "Hygon"}
# Display controllers, co-processors and accelerators. Hygon's vendor number is also on its chipsets.
_GPU_PCI_CLASSES = ("0x03", "0x0b40", "0x12")


@dataclass(frozen=True, kw_only=True)
class FoundGpu:
    gfx: str | None
    vendor: str
    name: str | None = None
    memory_mb: int | None = None


def read_gpus(root: Path) -> tuple[FoundGpu, ...]:
    nodes = matching(root, "sys/class/kfd/kfd/topology/nodes/[0-9]*")
    gpus = []
    for node in sorted(nodes, key=lambda node: (len(node.name), node.name)):
        properties = _properties(node / "properties")
        if not properties.get("simd_count"):
            continue
        vendor = properties.get("vendor_id", 0)
        product = system_text(root / f"sys/class/drm/renderD{properties.get('drm_render_minor')}/device/product_name")
        gpu = FoundGpu(
            gfx=_gfx_name(properties.get("gfx_target_version", 0)),
            vendor=_VENDORS.get(vendor, f"vendor {vendor:#06x}"),
            name=product or None,
            memory_mb=_properties(node / "mem_banks/0/properties").get("size_in_bytes", 0) >> 20 or None,
        )
        gpus.append(gpu)
    return tuple(gpus)


def has_card(root: Path) -> bool:
    """Whether a GPU is on the PCI bus, with or without a driver."""
    vendors = [f"{number:#06x}" for number in _VENDORS]
    return any(
        system_text(device / "vendor") in vendors and system_text(device / "class").startswith(_GPU_PCI_CLASSES)
        for device in matching(root, "sys/bus/pci/devices/*")
    )


def matching(root: Path, pattern: str) -> list[Path]:
    return [root / name for name in sorted(glob.glob(pattern, root_dir=root))]


def _properties(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+) (\d+)$", system_text(file), re.MULTILINE)}


def _gfx_name(version: int) -> str | None:
    """90010 is gfx90a: the minor number and the stepping are written in hexadecimal."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None
