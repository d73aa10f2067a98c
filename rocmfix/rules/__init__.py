"""MIGraphX's known problems and their repairs, one file each. This is what such a file is written with."""

from rocmfix.rules.builder import Builder, Refusal, Remedy, Value
from rocmfix.rules.operators import detector, is_op, precaution, repair, saying, unknown, unknown_pattern
from rocmfix.rules.rule import Deployment, Detector, Mend, Repair, Replacement, Rewrite, Rule, Symptom
from rocmfix.rules.site import Site

__all__ = [
    "Builder",
    "Deployment",
    "Detector",
    "Mend",
    "Refusal",
    "Remedy",
    "Repair",
    "Replacement",
    "Rewrite",
    "Rule",
    "Site",
    "Symptom",
    "Value",
    "detector",
    "is_op",
    "precaution",
    "repair",
    "saying",
    "unknown",
    "unknown_pattern",
]
