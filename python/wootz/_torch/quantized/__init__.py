"""Models with quantized weights: their layers, their conversion and their checkpoints."""
