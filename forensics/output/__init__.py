"""Results as JSON and as data frames. These shapes are released."""
