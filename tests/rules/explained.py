"""Which of the structure, shape and indexing rules explains what real MIGraphX does with a model."""

import contextlib
import dataclasses
import re

from rocmfix.rules.builder import Refusal
from rocmfix.rules.registry import family
from tests.rules.harness import symptom

RULES = (*family("structure"), *family("shapes"), *family("indexing"))


def explanation(proto, feeds, op_type=None, difference=None):
    """The first matching rule's code and message. `difference` stands only where MIGraphX does not fail."""
    seen = symptom(proto, feeds, op_type, difference)
    if seen.failure:
        seen = dataclasses.replace(seen, difference=None)
    for rule in RULES:
        with contextlib.suppress(Refusal):
            if message := rule.detect and rule.detect(seen):
                if rule.log_pattern and seen.failure and seen.failure.kind == "exception":
                    assert any(re.search(each.log_pattern, seen.said) for each in RULES if each.log_pattern), seen.said
                return rule.code, message
    return None, None
