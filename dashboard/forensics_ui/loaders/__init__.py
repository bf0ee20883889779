"""Asks the library, and keeps the answers between reruns."""
