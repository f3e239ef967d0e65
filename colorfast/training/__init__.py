"""Training of the demo classifiers, the guides and the generators."""
