"""A real card."""

import contextlib
import re
from pathlib import Path

from rocmfix.targets.target import Target

_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


class Gpu(Target):
    name = migraphx_name = "gpu"
    caveat = ""
    is_gpu_pipeline = is_card = True
    # A GPU runtime reserves far more than it uses.
    memory_resource = None

    def hardware(self) -> str:
        facts = []
        for file in sorted(_NODES.glob("*/properties")):
            with contextlib.suppress(OSError):  # a container may not read the cards that it was not given
                facts += re.findall(r"^(?:gfx_target_version|device_id|simd_count) \d+", file.read_text(), re.MULTILINE)
        return " ".join(facts)
