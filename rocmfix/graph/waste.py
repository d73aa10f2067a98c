"""What padding costs. A package's runner holds a copy, so it keeps to Python 3.8."""


def needed_share(size: int, low: int, high: int, least_share: float) -> float:
    """The part of a program's arithmetic that one size of its range needs. Those of several ranges multiply."""
    return least_share + (1 - least_share) * (size - low) / (high - low)
