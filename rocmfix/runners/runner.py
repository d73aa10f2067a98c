"""The one way to compute with a model: a runner compiles it, and the program runs.

A runner knows a program by what its model holds, so asking again costs nothing. A failure is a result like any other.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from rocmfix.graph.model import Model
    from rocmfix.graph.tensors import Feeds

Options = TypeVar("Options", contravariant=True)
Result = TypeVar("Result", covariant=True)


class Program(Protocol[Result]):
    def run(self, feeds: Feeds) -> Result: ...


class Runner(Protocol[Options, Result]):
    def compile(self, model: Model, options: Options) -> Program[Result]:
        """The work waits until the program is first asked something, so that one job can compile and run it."""

    def close(self) -> None: ...
