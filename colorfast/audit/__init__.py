"""Attack a bundle as one who knows all of it, and report the worst case."""
