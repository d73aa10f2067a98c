"""The exceptions that rocmfix raises on purpose, and the exit statuses."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    NO_VERDICT = 3
    INTERNAL = 4


class RocmfixError(Exception):
    """A problem whose message is written for the user."""

    exit_status = Exit.FAILED


class InputError(RocmfixError):
    """Bad usage, or a file that cannot be read or written."""

    exit_status = Exit.USAGE


class UnavailableError(RocmfixError):
    """MIGraphX, or the requested target, cannot be used on this machine."""

    exit_status = Exit.NO_VERDICT


class NoMigraphxError(UnavailableError):
    """There is no MIGraphX to ask, so installing one would help."""


class NoSimulatorError(NoMigraphxError):
    """The simulated GPU was asked for, and is not installed."""


class NoProviderError(UnavailableError):
    """The Python that was named has no ONNX Runtime with the MIGraphX provider."""


class NoVerdictError(UnavailableError):
    """The work on a model cannot be finished here. The report says why, with all that was found so far."""


class SimulatorGapError(NoVerdictError):
    """The simulator cannot do what MIGraphX asked of it. That is neither a fault of the model nor a pass."""
