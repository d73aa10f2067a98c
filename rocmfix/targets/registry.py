"""Every target."""

from rocmfix.targets.cpu import Cpu
from rocmfix.targets.gpu import Gpu
from rocmfix.targets.ref import Ref
from rocmfix.targets.simulator.target import Simulator
from rocmfix.targets.target import Target

TARGETS: dict[str, type[Target]] = {each.name: each for each in (Gpu, Simulator, Ref, Cpu)}
AUTO: tuple[type[Target], ...] = (Gpu, Simulator, Ref)
"""`--target auto` takes the first of these that works."""
