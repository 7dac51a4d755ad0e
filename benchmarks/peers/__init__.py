"""Each peer: the program that its workers run, and the side that measures it."""
