"""Hypothesis on damaged checkpoints and on calls with bad arguments."""
