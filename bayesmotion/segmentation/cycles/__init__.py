"""Strides, strokes and repetitions, found by a cyclic hidden Markov model."""
