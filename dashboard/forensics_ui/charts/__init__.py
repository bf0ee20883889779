"""Figures, built from frames and histories."""
