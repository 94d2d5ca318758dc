"""The operators as a primitive of JAX, which XLA runs through the extension's handler."""
