"""Under torchrun: a training step of small models with each of PyTorch's parallel engines.

    engines.py DEVICE FOLDER ENGINE-MODEL-ATTENTION-EXPERTS...

Each rank writes what it saw into the folder, for test_distributed.py to judge.
"""

import json
import os
import sys
from functools import cache
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

import wootz.torch
from wootz._torch.aten import ignoring_speed

DEVICE, FOLDER = sys.argv[1], Path(sys.argv[2])
DTYPE = {"cpu": torch.float32, "cuda": torch.bfloat16}[DEVICE]
SIZES = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "use_cache": False,
}
# Rounding to 16 bits would change a token's choice of experts, so there it takes all.
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2 if DTYPE.itemsize == 4 else 4}
CONFIGS = {
    "llama": transformers.LlamaConfig(**SIZES),
    "mixtral": transformers.MixtralConfig(**SIZES, **EXPERTS),
    "gpt_oss": transformers.GptOssConfig(**SIZES, **EXPERTS, sliding_window=16),
}


def load(name, attention, experts, dtype=DTYPE, **options):
    model = AutoModelForCausalLM.from_pretrained(
        FOLDER / name,
        attn_implementation=attention,
        experts_implementation=experts,
        dtype=dtype,
        **options,
    )
    return model.to(DEVICE).train()


@cache
def stock_parameters(name, tokens):
    """With the gradients of the whole batch in one process, in float32 and without Wootz."""
    model = load(name, "eager", "eager", torch.float32)
    model(input_ids=tokens, labels=tokens).loss.backward()
    return dict(model.named_parameters())


def own_rows(tokens):
    return tokens.chunk(dist.get_world_size())[dist.get_rank()]


def ddp(variant, tokens, mesh):
    return DistributedDataParallel(load(*variant)), own_rows(tokens)


def fsdp2(variant, tokens, mesh):
    model = load(*variant)
    for part in *model.model.layers, model:
        fully_shard(part, mesh=mesh)
    return model, own_rows(tokens)


def dtensor(variant, tokens, mesh):
    model = load(*variant)
    columns, rows = ["mlp.gate_proj", "mlp.up_proj"], ["mlp.down_proj"]
    if variant[0] != "llama":  # PyTorch has no style for experts.
        columns, rows = [], []
    if variant[0] != "gpt_oss":  # Nor for sinks.
        columns += ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
        rows += ["self_attn.o_proj"]
    plan = {f"model.layers.*.{name}": ColwiseParallel() for name in columns}
    plan |= {f"model.layers.*.{name}": RowwiseParallel() for name in rows}
    plan["lm_head"] = ColwiseParallel(output_layouts=Replicate())
    return parallelize_module(model, mesh, plan), tokens


def tp_plan(variant, tokens, mesh):
    return load(*variant, distributed_config=DistributedConfig(tp_size=mesh.size())), tokens


def ep_plan(variant, tokens, mesh):
    config = DistributedConfig(tp_size=mesh.size(), enable_expert_parallel=True)
    return load(*variant, distributed_config=config), tokens


ENGINES = {each.__name__: each for each in (ddp, fsdp2, dtensor, tp_plan, ep_plan)}


def error_of(gradient, expected):
    """Of this rank's part, since PyTorch 2.11 cannot gather every kind of shard."""
    if isinstance(gradient, DTensor):
        mesh, placements = gradient.device_mesh, gradient.placements
        expected = distribute_tensor(expected, mesh, placements, src_data_rank=None).to_local()
        gradient = gradient.to_local()
    return ((gradient - expected).norm() / expected.norm()).item()


def wootz_nodes(loss):
    """The report does not count calls of Wootz's own functions, but autograd's graph shows them."""
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return sorted({node.name() for node in seen if node.name().startswith("wootz")})


def step(model, tokens, stock):
    with ignoring_speed():
        wootz.torch.report(clear=True)
        loss = model(input_ids=tokens, labels=tokens).loss
        facts = {"forward": wootz.torch.report(clear=True).rows, "nodes": wootz_nodes(loss)}
        loss.backward()
        facts["backward"] = wootz.torch.report().rows
    found = dict(getattr(model, "module", model).named_parameters())
    facts["errors"] = {name: error_of(found[name].grad, x.grad) for name, x in stock.items()}
    facts["is_sharded"] = any(isinstance(x, DTensor) for x in found.values())
    return facts


def main():
    if DEVICE == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group({"cpu": "gloo", "cuda": "nccl"}[DEVICE])
    mesh = init_device_mesh(DEVICE, (dist.get_world_size(),))
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    tokens = torch.randint(SIZES["vocab_size"], (4, 64)).to(DEVICE)
    if dist.get_rank() == 0:
        for name, config in CONFIGS.items():
            AutoModelForCausalLM.from_config(config, dtype=DTYPE).save_pretrained(FOLDER / name)
    dist.barrier()

    results = {}
    for case in sys.argv[3:]:
        engine, *variant = case.split("-")
        stock = stock_parameters(variant[0], tokens)
        results[case] = step(*ENGINES[engine](variant, tokens, mesh), stock)
    (FOLDER / f"rank-{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
