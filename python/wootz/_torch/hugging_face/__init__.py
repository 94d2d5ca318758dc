"""What `wootz._torch.transformers` registers."""
