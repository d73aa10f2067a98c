"""One row of the table."""

from dataclasses import dataclass, field
from typing import Literal

Owner = Literal["model", "migraphx", "installation", "machine"]
LogStage = Literal["load", "parse", "compile", "run", "exit"]
Place = Literal["ref", "sim", "gpu", "provider"]
DOCTOR = ("See what is installed and what is missing", "rocmfix doctor")


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str
    owner: Owner | None
    title: str
    meaning: str
    signs: tuple[str, ...]
    needs: str | None = None
    """Words that must stand somewhere in the log too."""
    unless: str | None = None
    """Words that must stand nowhere in the log."""
    stage: LogStage | None = None
    """None where it can happen at several stages. Then the log has to tell."""
    shows_on: Place | None = None
    """The least that can show it again from the model. None where the model is not the cause."""
    is_certain: bool = True
    """Whether the words leave no doubt about the owner."""
    is_last: bool = False
    """The words count only on the log's last line."""
    is_weak: bool = False
    """The words only follow from another failure, or are often harmless."""
    switches: dict[str, str] = field(default_factory=dict)
    """Each setting, with a word of the failures that it fits. If none fits a failed compile, all are offered."""
    probes: tuple[str, ...] = ()
    """Settings that avoid nothing, but make the next log say more."""
    rules: dict[str, str] = field(default_factory=dict)
    """The codes of rules, each with words that point to it only in this kind of failure."""
    command: tuple[str, str] | None = None
    """What to do on the machine that failed: a reason, and a command."""
