"""What the provider hands to MIGraphX, for a model that is meant to be one partition."""

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from onnx import GraphProto

from rocmfix.errors import NoVerdictError
from rocmfix.graph import protos
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.runners.migraphx.engine import Engine
from rocmfix.runners.migraphx.outcome import Failure, Outcome
from rocmfix.runners.migraphx.program import MigraphxProgram
from rocmfix.runners.provider import habits
from rocmfix.runners.provider.hiding import may_crash, with_hidden_bodies
from rocmfix.runners.provider.rejection import Rejection
from rocmfix.runners.provider.session import ProviderSession, portable, run_session


class Unbuilt(MigraphxProgram):
    """For a model that never reaches MIGraphX."""

    def __init__(self, failure: Failure) -> None:
        self._failure = failure

    def parsed(self) -> Outcome:
        return Outcome(self._failure)

    def compiled(self) -> Outcome:
        return Outcome(self._failure)

    def run(self, feeds: Feeds, ahead: Iterable[Feeds] = ()) -> Outcome:
        return Outcome(self._failure)

    def saved(self) -> IO[bytes] | Failure:
        return self._failure


def handed_over(engine: Engine, model: Model) -> Model | Failure:
    """The session is stopped before it compiles."""
    hidden, folder = with_hidden_bodies(portable(model)), Path(tempfile.mkdtemp(prefix="rocmfix-"))
    with contextlib.ExitStack() as unless_used:
        unless_used.callback(shutil.rmtree, folder)
        offers = [habits.HAS_CHOSEN for _ in protos.all_graphs(hidden.proto.graph)]
        handed = _offered(run_session(engine, hidden, folder, stop_after=offers), model)
        if isinstance(handed, Model):
            weakref.finalize(handed, unless_used.pop_all().close)  # its external data is in the folder
    return model if handed is None else handed


def _offered(session: ProviderSession, model: Model) -> Model | Failure | None:
    """None where the optimizer has left no node to offer."""
    if session.failure and session.failure.is_timeout:
        raise NoVerdictError(f"ONNX Runtime's optimizer gave {session.failure.text}; raise --timeout")
    outside_bodies = [each for each in session.rejected if each.count(habits.REJECTED_OPERATOR) <= habits.MOST_REJECTED]
    holder = next((node.op_type for node in model.nodes if any(protos.subgraphs(node))), None)
    handed = Model(session.graphs[session.main], session.data_folder) if session.main in session.graphs else None
    if outside_bodies and (handed or not holder):
        return Rejection("parse", "exception", f"the provider rejects {outside_bodies[-1][0]}")
    if holder and session.graphs and (handed is None or may_crash(handed) or holds_a_partition(handed.proto.graph)):
        return Rejection("parse", "exception", f"the provider cannot hand over the bodies of {holder}")
    return handed or session.failure


def holds_a_partition(graph: GraphProto) -> bool:
    return any(node.op_type.startswith(habits.PARTITION_PREFIX) for node in protos.all_nodes(graph))
