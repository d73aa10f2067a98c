"""Finds the integer divisions that a GPU gets wrong only on exact multiples, which a sample can lack."""

from collections.abc import Iterator

import numpy as np

from rocmfix.compare.shrink import with_inputs
from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.prober import Prober
from rocmfix.diagnose.sweep import Sweep
from rocmfix.rules.integers.float_arithmetic import risky_dividend
from rocmfix.rules.site import GraphFacts


def hidden_quotients(prober: Prober) -> Iterator[Fault]:
    model, trace, harness = prober.model, prober.trace, prober.harness
    facts = GraphFacts(model, trace)
    for index in prober.computing(prober.active()) if harness.target.is_gpu_pipeline else ():
        node = model.nodes[index]
        if node.op_type != "Div" or (dividend := risky_dividend(facts.site(index))) is None:
            continue
        seen, divisor = map(trace.array, node.input)
        if seen is None or divisor is None:
            continue
        arrays = dict(zip(node.input, (np.full_like(seen, dividend), divisor), strict=True))
        alone = harness.reference.trace(*with_inputs(model, trace, [index], arrays))
        for fault in [] if alone.errors else errors(Sweep(Prober(harness, alone), is_inner=True).examine([0])):
            shown, excuse = f"when '{node.input[0]}' is {dividend}", None if harness.certifies else "latent"
            yield prober.fault(index, difference=fault.difference, failure=fault.failure, shown=shown, excuse=excuse)
