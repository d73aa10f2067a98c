"""What this machine has, what works on it, and what to do about the rest."""

from rocmfix.machine.doctor.checkup import Checkup, examine
from rocmfix.machine.doctor.devices import FoundGpu
from rocmfix.machine.doctor.environment import Environment, read_environment
from rocmfix.machine.doctor.faults import SetupProblem
from rocmfix.machine.doctor.trials import TargetTrial, TriedInstall

__all__ = [
    "Checkup",
    "Environment",
    "FoundGpu",
    "SetupProblem",
    "TargetTrial",
    "TriedInstall",
    "examine",
    "read_environment",
]
