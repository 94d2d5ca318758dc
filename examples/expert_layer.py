"""A SwiGLU mixture-of-experts layer in one call of `wootz.expert_layer`, checked against PyTorch.

Nothing in the layer waits for the GPU, so there it is captured in a CUDA graph once, and each
replay routes new tokens.
"""

import argparse
import sys
from collections.abc import Callable

import torch
from torch import Tensor

import wootz

TOKENS, WIDTH, HIDDEN, EXPERTS, TOP_K = 200, 256, 384, 16, 4
DTYPES = {"cpu": torch.float32, "cuda": torch.bfloat16}
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2e-2}  # Relative to the largest result.


class ExpertLayer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def weights(outputs: int, inputs: int) -> torch.nn.Parameter:
            """Each expert's are stored like those of torch.nn.Linear."""
            return torch.nn.Parameter(torch.randn(EXPERTS, outputs, inputs) / inputs**0.5)

        self.router = torch.nn.Linear(WIDTH, EXPERTS, bias=False)
        self.up = weights(2 * HIDDEN, WIDTH)  # The gates, and then the values.
        self.down = weights(WIDTH, HIDDEN)

    def route(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's shares and experts, both (tokens, top_k)."""
        logits, experts = self.router(x).topk(TOP_K)
        return logits.softmax(dim=-1), experts

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The result, and the experts that made it."""
        shares, experts = self.route(x)
        return wootz.expert_layer(x, experts, shares, self.up, self.down), experts

    def in_plain_pytorch(self, x: Tensor) -> Tensor:
        """The usual loop over experts, in float32."""
        shares, experts = self.route(x)
        y = torch.zeros_like(x, dtype=torch.float32)
        for expert in range(EXPERTS):
            tokens, choices = torch.where(experts == expert)
            gates, values = (x[tokens].float() @ self.up[expert].float().T).chunk(2, dim=-1)
            results = (torch.nn.functional.silu(gates) * values) @ self.down[expert].float().T
            y.index_add_(0, tokens, shares[tokens, choices, None] * results)
        return y


def captured(layer: ExpertLayer, example: Tensor) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """The layer as a CUDA graph, for inputs shaped like `example`."""
    layer(example)  # cuBLAS, which the router uses, cannot start inside a capture.
    graph_input = example.clone()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = layer(graph_input)

    def replay(x: Tensor) -> tuple[Tensor, Tensor]:
        graph_input.copy_(x)
        graph.replay()
        return outputs

    return replay


@torch.no_grad()
def compare(device: str) -> bool:
    torch.manual_seed(0)
    dtype = DTYPES[device]
    layer = ExpertLayer().to(device, dtype)
    batches = torch.randn(4, TOKENS, WIDTH).to(device, dtype)
    run = captured(layer, batches[0]) if device == "cuda" else layer
    how = "replayed from one CUDA graph" if device == "cuda" else "called directly"
    print(f"{device}, {dtype}: {TOKENS} tokens, {TOP_K} of {EXPERTS} experts each, {how}")

    errors = []
    for x in batches[1:]:
        y, experts = run(x)
        expected = layer.in_plain_pytorch(x)
        errors.append(float((y - expected).abs().max() / expected.abs().max()))
        print(f"  The first token goes to {experts[0].tolist()}; off by {errors[-1]:.1e}")
    agrees = all(error <= TOLERANCES[dtype] for error in errors)
    verdict = "agree with" if agrees else "DIFFER from"
    print(f"  Results {verdict} PyTorch's: {TOLERANCES[dtype]:.0e} allowed")
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], help="default: the GPU if there is one")
    choice = parser.parse_args().device
    if choice == "gpu" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    return 0 if compare("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu") else 1


if __name__ == "__main__":
    sys.exit(main())
