"""Lenses, rigid motions, clouds and the solver, on NumPy alone."""
