from collections.abc import Callable
from typing import Any

__version__: str
element_bytes: dict[str, int]
operand_types: list[str]

def cpu_info() -> dict[str, Any]: ...
def cuda_info() -> dict[str, Any]: ...
def add_nvrtc_directory(directory: bytes, /) -> None: ...
def card_names() -> list[str]: ...
def present_card() -> str: ...
def card_architecture(card: str, /) -> str: ...
def dry_run(card: str, calls: Callable[[], object], /) -> set[str]: ...
def precompile(source: str, architecture: str, /) -> bool: ...
def compiled_count() -> int: ...
def nvrtc_build() -> str: ...
def stored_kernels() -> list[tuple[str, str, bool, int]]: ...
def cache_directory() -> str: ...
def clear_cache() -> int: ...
def allocate(shape: tuple[int, ...], dtype: str, gpu: int | None, stream: int, /) -> Any: ...
def matmul(
    a: object,
    b: object,
    out: object,
    out_dtype: object,
    precision: object,
    stream: object,
    epilogue: object = None,
    /,
) -> Any: ...
def addmm(
    c: object,
    a: object,
    b: object,
    alpha: object,
    beta: object,
    activation: object,
    out: object,
    out_dtype: object,
    precision: object,
    stream: object,
    epilogue: object = None,
    /,
) -> Any: ...
def gather_mm(
    a: object,
    b: object,
    lhs_indices: object,
    rhs_indices: object,
    sorted_indices: object,
    c: object,
    c_indices: object,
    alpha: object,
    beta: object,
    activation: object,
    out: object,
    out_dtype: object,
    precision: object,
    stream: object,
    /,
) -> Any: ...
def segmented_mm(
    a: object,
    b: object,
    segments: object,
    out: object,
    out_dtype: object,
    precision: object,
    stream: object,
    /,
) -> Any: ...
def block_masked_mm(
    a: object,
    b: object,
    block_size: object,
    mask_out: object,
    mask_lhs: object,
    mask_rhs: object,
    out: object,
    out_dtype: object,
    precision: object,
    stream: object,
    /,
) -> Any: ...
def conv(
    axes: int,
    input: object,
    weight: object,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    bias: object,
    activation: object,
    out: object,
    out_dtype: object,
    precision: object,
    stream: object,
    /,
) -> Any: ...
def conv_transpose(
    axes: int,
    input: object,
    weight: object,
    stride: object,
    padding: object,
    dilation: object,
    output_padding: object,
    groups: object,
    bias: object,
    activation: object,
    out: object,
    out_dtype: object,
    precision: object,
    stream: object,
    /,
) -> Any: ...
def conv_general(
    input: object,
    weight: object,
    stride: object,
    padding: object,
    kernel_dilation: object,
    input_dilation: object,
    groups: object,
    flip: object,
    bias: object,
    activation: object,
    out: object,
    out_dtype: object,
    precision: object,
    stream: object,
    /,
) -> Any: ...
def scaled_dot_product_attention(
    q: object,
    k: object,
    v: object,
    scale: object,
    mask: object,
    sinks: object,
    window: object,
    softcap: object,
    kv_lengths: object,
    page_table: object,
    return_lse: object,
    out: object,
    out_dtype: object,
    precision: object,
    stream: object,
    score_mod: object = None,
    /,
) -> Any: ...
def merge_attention(
    outputs: object,
    lses: object,
    out: object,
    out_dtype: object,
    precision: object,
    stream: object,
    /,
) -> tuple[Any, Any]: ...
def launch(
    kernel: object,
    inputs: object,
    outputs: object,
    blocks: object,
    shared_bytes: object,
    cluster_blocks: object,
    stream: object,
    /,
) -> None: ...
def compile(kernel: object, inputs: object, outputs: object, architecture: str, /) -> str: ...

class Event:
    def __init__(self, gpu: int, stream: int, /) -> None: ...
    def done(self) -> bool: ...
    def make_wait(self, stream: int, /) -> None: ...

class AtenKernel:
    def __init__(self, name: str, redispatch: Callable[..., Any], /) -> None: ...
    def __call__(self, keys: object, /, *arguments: Any, **keywords: Any) -> Any: ...
    def counts(self, clear: bool, /) -> list[tuple[str, str | None, int]]: ...

def aten_operators() -> list[str]: ...
def follow_aten_rules(follows: bool, /) -> bool: ...
