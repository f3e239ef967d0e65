"""Finding a clean reference for an image, and fetching its layer statistics."""
