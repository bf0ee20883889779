"""What users write: settings and contracts."""
