"""Every target."""

from rocmfix.runners.cpu import Cpu
from rocmfix.runners.gpu import Gpu
from rocmfix.runners.ref import Ref
from rocmfix.runners.simulator.target import Simulator
from rocmfix.runners.target import Target

TARGETS: dict[str, type[Target]] = {each.name: each for each in (Gpu, Simulator, Ref, Cpu)}
AUTO: tuple[type[Target], ...] = (Gpu, Simulator, Ref)
"""`--target auto` takes the first of these that works."""
