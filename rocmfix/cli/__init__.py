"""The command line: options in, report out. Commands import their work late, so that --help stays quick."""

import gc
import io
import os
import signal
import sys
from types import FrameType

from rocmfix.errors import Exit, RocmfixError


def main() -> None:
    # A command is short and makes few cycles, and it does no linear algebra worth a pool of spinning threads.
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _unwind)
    from rocmfix.cli.app import app
    from rocmfix.cli.arguments import regroup

    try:
        app(regroup(sys.argv[1:]), prog_name="rocmfix")
    except RocmfixError as error:
        _fail(f"error: {error}", error.exit_status)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"error: {where}{error.strerror or error}", Exit.USAGE)
    except Exception as error:
        if os.environ.get("ROCMFIX_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        advice = "Please report it, with the output of the same command under ROCMFIX_DEBUG=1."
        _fail(f"error: a fault in rocmfix itself ({type(error).__name__}: {error})\n{advice}", Exit.INTERNAL)
    finally:
        gc.freeze()  # spares the collection at exit


def _unwind(number: int, _frame: FrameType | None) -> None:
    """Leave through the `finally` blocks, which stop the workers and remove partial files."""
    raise SystemExit(128 + number)


def _fail(message: str, status: int) -> None:
    from rocmfix.report.escape import printable

    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(status)
