"""Short ways to ask MIGraphX about a model as it is written, and to count what it was asked."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from rocmfix.graph.model import Model
from rocmfix.runners.migraphx.job import CompileOptions


def program(engine, source, folder=Path(), **options):
    """`source` is a model's bytes or its file."""
    if isinstance(source, Path):
        model = Model(onnx.load(source, load_external_data=False), source.parent, file=source)
    else:
        model = Model(onnx.load_from_string(source), folder)
    return engine.compile(model, CompileOptions(**{"optimize": engine.optimize, **options}))


def ask(engine, source, until="compile", feeds=None, **options):
    """A feed may be an array or its bytes."""
    compiled = program(engine, source, **options)
    if until == "run":
        return compiled.run({name: _as_array(each) for name, each in (feeds or {}).items()})
    return compiled.parsed() if until == "parse" else compiled.compiled()


def _as_array(feed):
    return np.frombuffer(feed, np.uint8) if isinstance(feed, bytes) else feed


def saved(engine, source):
    with program(engine, source).saved() as file:
        return file.read()


def done(caplog, action):
    """How often MIGraphX or the reference really did this, for each program."""
    jobs = (record.job for record in caplog.records if hasattr(record, "job"))
    return Counter(job.key for job in jobs if job.action == action and job.seconds is not None)
