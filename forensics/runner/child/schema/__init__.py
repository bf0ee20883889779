"""What a graph declares, and fingerprints of its code."""
