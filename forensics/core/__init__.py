"""What everything else speaks in. Nothing here reads or writes."""
