"""Seeded damage to text and bytes."""

import random

from rocmfix.errors import InputError


def mutants(samples, pieces, count, seed=0):
    """Samples with up to three slices deleted, repeated, or replaced by one of `pieces`."""
    chance = random.Random(seed)
    for _ in range(count):
        data = chance.choice(samples)
        for _ in range(chance.randint(1, 3)):
            start = chance.randint(0, len(data))
            end = start + chance.choice([0, 1, 1, 1, 2, 8, len(data)])
            piece = chance.choice(pieces)
            data = data[:start] + chance.choice([data[:0], data[start:end] * 2, piece, piece]) + data[end:]
        yield data


def survivors(read, damaged):
    """What `read` returns for the mutants that it accepts. Any exception but InputError escapes."""
    accepted, refused = [], 0
    for data in damaged:
        try:
            accepted.append(read(data))
        except InputError:
            refused += 1
    assert accepted, "the mutants should include readable ones"
    assert refused, "the mutants should include unreadable ones"
    return accepted
