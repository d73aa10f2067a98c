"""Range analysis: the values that each tensor can hold on any valid input. No sample has a part in it."""
