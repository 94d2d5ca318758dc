"""The benchmark behind `wootz bench`. docs/command-line.md gives its method.

To time a new operator, subclass `workload.Workload` as matmul.py does, and add the class to
`catalogue.OPERATORS`.
"""

# As workloads spell the types, and as array libraries do.
DTYPES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}


class BenchError(Exception):
    """A request that cannot be run. The message is for the user."""
