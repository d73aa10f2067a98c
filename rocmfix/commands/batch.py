"""Checks several models, a few at a time."""

import queue
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from rocmfix.errors import Exit, InputError, RocmfixError
from rocmfix.findings import ModelInfo, Report

_WORST_FIRST = (Exit.INTERNAL, Exit.USAGE, Exit.FAILED, Exit.NO_VERDICT, Exit.OK)


def find_models(places: Sequence[Path]) -> list[Path]:
    """A folder stands for every .onnx file under it, hidden folders aside."""
    models = []
    for place in places:
        if not place.is_dir():
            models.append(place)
            continue
        files = (each for each in sorted(place.rglob("*")) if each.suffix.lower() == ".onnx" and not each.is_dir())
        found = [each for each in files if not any(part.startswith(".") for part in each.relative_to(place).parts)]
        if not found:
            raise InputError(f"there is no .onnx file in the folder {place}")
        models += found
    return list(dict.fromkeys(models))


def check_all(models: Sequence[Path], check: Callable[[Path], Report], jobs: int) -> list[Report]:
    """A model that cannot be checked gets a report that says why."""
    waiting: queue.SimpleQueue[Path | None] = queue.SimpleQueue()
    reports: dict[Path, Report] = {}

    def work() -> None:
        while (model := waiting.get()) is not None:
            reports[model] = _guarded(check, model)

    # Daemon threads, so that Ctrl-C does not wait for them; their workers end with this process.
    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(jobs, len(models)))]
    for item in (*models, *[None] * len(threads)):
        waiting.put(item)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [reports[model] for model in models]


def worst_status(reports: Sequence[Report]) -> int:
    return min((report.exit_status for report in reports), key=_WORST_FIRST.index)


def _guarded(check: Callable[[Path], Report], model: Path) -> Report:
    try:
        return check(model)
    except RocmfixError as error:
        status, text = error.exit_status, str(error)
    except Exception as error:
        status, text = Exit.INTERNAL, f"a fault in rocmfix itself ({type(error).__name__}: {error})"
    # Imported late, so that a single model's children start before onnx is loaded.
    from rocmfix.pipeline.decide import Decision
    from rocmfix.pipeline.report import new_report

    return new_report("check", ModelInfo(path=str(model)), Decision("unknown", "Not checked."), status, error=text)
