"""Turn a model and its images into a bundle."""
