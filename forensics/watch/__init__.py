"""Findings over time: their trend, whether a release ended them, and alerts when one appears or returns."""
