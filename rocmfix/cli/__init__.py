"""The command line: options in, report out. Commands import their work late, so that --help stays quick."""

import gc
import os
import sys

from rocmfix.cli.interrupts import stopping_quietly
from rocmfix.errors import Exit, RocmfixError


def main() -> None:
    try:
        with stopping_quietly():
            _run()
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


def _run() -> None:
    # A command is short and makes few cycles, and it does no linear algebra worth a pool of spinning threads.
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from rocmfix.cli import streams

    streams.protect()
    from rocmfix.cli.app import app
    from rocmfix.cli.arguments import regroup

    try:
        app(regroup(sys.argv[1:]), prog_name="rocmfix")
    finally:
        sys.stdout.flush()  # here, a failure can still be reported


def _fail(message: str, status: int) -> None:
    from rocmfix.report.escape import printable

    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(status)
