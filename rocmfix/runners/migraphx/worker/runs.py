"""One run of a compiled program, on buffers of a `Memory`."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, Mapping

from .backend import Backend, Buffer, CallFailed, RawOutput, Shape
from .memory import Memory, all_of

_OUTPUT_PARAMETER = "main:#output"


@contextlib.contextmanager
def running(
    backend: Backend, memory: Memory, program: Any, inputs: Mapping[str, int]
) -> Iterator[tuple[list[RawOutput], set[int]]]:
    """The outputs, and the buffers that were made for them. Those that the caller leaves in that set are freed.

    Without offload_copy a program asks for such buffers. But an output may lie elsewhere too: in an input, in a
    constant, or in another output.
    """
    wanted, addresses = backend.parameters(program), {}
    for name, size in wanted.items():
        if name in inputs:
            # MIGraphX reads `size` bytes whatever it is handed, so a mismatch must stop here.
            if (given := memory.sizes[inputs[name]]) != size:
                raise CallFailed(f"the compiled program wants {size} bytes for input '{name}', which has {given}")
            addresses[name] = inputs[name]
        elif not name.startswith(_OUTPUT_PARAMETER):
            raise CallFailed(f"the compiled program wants an input '{name}' that the model does not have")
    made = {name: memory.allocate(size) for name, size in wanted.items() if name not in inputs}
    unclaimed = set(made.values())
    try:
        memory.wait()  # MIGraphX has a stream of its own, which waits for no other
        with backend.run(program, {**addresses, **made}) as outputs:
            memory.wait()
            yield outputs, unclaimed
    finally:
        for address in unclaimed:
            memory.free(address)


def run_on_bytes(
    backend: Backend, memory: Memory, program: Any, feeds: Mapping[str, Buffer]
) -> list[tuple[Shape, Buffer]]:
    inputs = {name: memory.allocate(len(data)) for name, data in feeds.items()}
    try:
        for name, data in feeds.items():
            memory.write(inputs[name], all_of(len(data)), data)
        with running(backend, memory, program, inputs) as (outputs, _):
            return [(shape, memory.read(address, all_of(size))) for shape, address, size in outputs]
    finally:
        for address in inputs.values():
            memory.free(address)
