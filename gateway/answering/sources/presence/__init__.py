"""Counts people by the periods in which they had rows, from the sketches of all people.

Privacy: `run.py` makes two draws, each of `chunks.querying.presence.Positions.totals`. The first steers the
weights of the second. All else here reads the plan, the chances of flipping, and those noisy totals. Its
random numbers only imagine sketches, to learn how far off an estimate may be.
"""
