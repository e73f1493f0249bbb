"""Transduction: restructuring a network with its global don't-cares, for `effort="high"`."""
