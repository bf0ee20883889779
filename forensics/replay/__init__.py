"""Makes runs of a recorded thread on old code and new, and judges nothing."""
