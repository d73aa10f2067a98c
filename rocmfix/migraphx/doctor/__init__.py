"""What this machine has, what works on it, and what to do about the rest."""

from rocmfix.migraphx.doctor.checkup import Checkup, examine
from rocmfix.migraphx.doctor.devices import Gpu
from rocmfix.migraphx.doctor.environment import Environment, read_environment
from rocmfix.migraphx.doctor.faults import Fault
from rocmfix.migraphx.doctor.trials import TargetTrial, TriedInstall

__all__ = ["Checkup", "Environment", "Fault", "Gpu", "TargetTrial", "TriedInstall", "examine", "read_environment"]
