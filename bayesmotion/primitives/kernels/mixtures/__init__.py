"""Mixtures of sources with weights and delays: likelihood, fitters and evidence."""
