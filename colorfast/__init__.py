"""Serve an image classifier so that adversarial inputs cannot steer it."""
