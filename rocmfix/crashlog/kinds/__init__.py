"""The table of failures that a log can show.

The patterns are the messages of MIGraphX (ROCm 5.2 to 7.2, and development), HIP, ROCr, the BLAS libraries, MIOpen and
ONNX Runtime. A line belongs to the first row that matches it. The earliest row with a line explains the log, so causes
stand above their consequences. A weak row explains a log only if no other row does.

Every repeat in a pattern is bounded, to keep the time linear. Backslashes in the line are read as slashes.
"""

from rocmfix.crashlog.kinds import device, program, provider, setup, traces

KINDS = (*setup.KINDS, *device.KINDS, *provider.KINDS, *program.KINDS, *traces.KINDS, *provider.FALLBACKS)
