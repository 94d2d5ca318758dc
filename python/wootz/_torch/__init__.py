"""What is behind `wootz.torch`. It is apart so that a gradient does not import transformers."""
