"""What tells one card from another, without a call into the GPU's runtime."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

CARD_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION")
_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


def card_facts() -> str:
    facts = []
    for file in sorted(_NODES.glob("*/properties")):
        with contextlib.suppress(OSError):  # a container may not read the cards that it was not given
            facts += re.findall(r"^(?:gfx_target_version|device_id|simd_count) \d+", file.read_text(), re.MULTILINE)
    return " ".join(facts)
