"""Scores a backbone and its tokens on labelled input."""
