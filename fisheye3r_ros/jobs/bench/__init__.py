"""Timing our own code on this machine. `rows.ROWS` lists what can be timed."""
