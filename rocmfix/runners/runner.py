"""The one way to compute with a model: a runner compiles it, and the program runs.

A runner knows a program by what its model holds, so asking again costs nothing. A failure is a result like any other.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from rocmfix.graph.model import Model
    from rocmfix.graph.tensors import Feeds

OptionsT = TypeVar("OptionsT", contravariant=True)
ResultT = TypeVar("ResultT", covariant=True)


class Program(Protocol[ResultT]):
    def run(self, feeds: Feeds) -> ResultT: ...


class Runner(Protocol[OptionsT, ResultT]):
    def compile(self, model: Model, options: OptionsT) -> Program[ResultT]:
        """The work waits until the program is first asked something, so that one job can compile and run it."""

    def close(self) -> None: ...
