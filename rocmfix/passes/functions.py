"""Inlines the model's own functions. MIGraphX never reads one, and no analysis looks into one."""

import contextlib
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.findings import Change
from rocmfix.passes.draft import Draft
from rocmfix.rules import Refusal, patch
from rocmfix.rules.general import local_function
from rocmfix.rules.site import GraphFacts

_DEEPEST_CALL = 24


def inline_functions(draft: Draft, context: Context) -> Draft:
    """The calls in the main graph. Those in a body are left to the repairs."""
    (repair,) = local_function.RULE.repairs
    if not draft.model.proto.functions or draft.baseline is None:
        return draft
    for _ in range(_DEEPEST_CALL):
        facts = GraphFacts(draft.model, context.reference.trace(draft.model, draft.sample, keep_large=False))
        patches = {}
        for index in range(len(draft.model.nodes)):
            with contextlib.suppress(Refusal):
                patches[index] = patch.draft(repair, facts, index)
        if not patches:
            break
        changes = [
            Change(
                node=draft.model.origin(index),
                rule=local_function.RULE.code,
                description=repair.description,
                exactness="exact",
                nodes_added=len(each.nodes) - 1,
            )
            for index, each in patches.items()
        ]
        draft = replace(draft, model=patch.apply(draft.model, patches.values())).adding(changes=changes)
    return draft
