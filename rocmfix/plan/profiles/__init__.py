"""Which profiles a package gets, and the plan of each."""
