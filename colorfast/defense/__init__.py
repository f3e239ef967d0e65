"""The defense: select a reference, certify the choice, and recolour the features with it."""
