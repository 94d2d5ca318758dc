"""`wootz bench --models`: whole PyTorch jobs, stock and under `wootz.torch.enable()`.

To time a new job, add it to `built_in.RECIPES`. A new way to run a model is a `tasks.Task`.
"""
