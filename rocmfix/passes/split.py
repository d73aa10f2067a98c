"""Cuts a model in two before a tail that belongs on the host."""

import difflib
from collections.abc import Sequence

from rocmfix.errors import InputError
from rocmfix.graph import infer, protos
from rocmfix.graph.cut import cut
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Spec
from rocmfix.passes.draft import Draft, Pass
from rocmfix.rules.site import GraphFacts
from rocmfix.session import Session


def split(names: Sequence[str]) -> Pass:
    def run(draft: Draft, session: Session) -> Draft:
        if not names:
            return draft
        head, tail = _split(GraphFacts(draft.model, session.reference.trace(draft.model, draft.sample)), names)
        extra = ", ".join(f"'{name}'" for name in head.outputs if name not in names)
        note = f"The model also gives {extra}, which the tail needs or which was an output before."
        return draft.adding(model=head, tail=tail, notes=[note] if extra else [])

    return run


def _split(facts: GraphFacts, names: Sequence[str]) -> tuple[Model, Model | None]:
    """The head gives the named tensors, then whatever else the tail or the user needs of it."""
    model, values, fixed = facts.model, facts.values, facts.dependence.fixed
    for name in names:
        if name not in model.producer:
            close = difflib.get_close_matches(name, model.producer, 3)
            hint = f" Did you mean {', '.join(map(repr, close))}?" if close else ""
            raise InputError(f"--outputs: no node of the main graph produces a tensor '{name}'.{hint}")
        if values.spec(name) is None:
            raise InputError(f"--outputs: '{name}' is not a tensor of a known type; cut before or after it")
    before = set(model.ancestors(model.producer[name] for name in names))
    after, downstream = set(), set(names)
    for index, reads in enumerate(model.reads):
        if index not in before and not downstream.isdisjoint(reads):
            after.add(index)
            downstream.update(model.writes[index])
    late = [name for name in model.outputs if model.producer.get(name) in after]
    elsewhere = set(range(len(model.nodes))) - after
    tail = None
    if late:
        tail = cut(
            model, _Shapes(facts), model.ancestors((model.producer[name] for name in late), elsewhere), late, fixed
        )
    crossing = [name for name in (tail.inputs if tail else ()) if name not in model.inputs]
    outputs = dict.fromkeys([*names, *crossing, *(name for name in model.outputs if name not in late)])
    proto = model.copy_proto()
    protos.replace_items(proto.graph.output, list(cut(model, _Shapes(facts), [], outputs, ()).proto.graph.output))
    return model.derive(proto), tail


class _Shapes:
    """The facts as `Values`: a size that depends on data is declared open, not as the sample had it."""

    def __init__(self, facts: GraphFacts) -> None:
        self._facts, self.array = facts, facts.values.array

    def spec(self, name: str) -> Spec | None:
        return self._facts.spec(name) or infer.infer(self._facts.model).spec(name)
