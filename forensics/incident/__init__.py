"""One incident, to hand to other people: the packet, its ticket and its test."""
