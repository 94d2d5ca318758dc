"""What the benchmark needs to know about a problem, whatever its operator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, replace
from typing import Any

from wootz._bench import DTYPES, BenchError
from wootz._bench.libraries import Array, Library, Shape

Inputs = tuple[Array, ...]
Call = Callable[..., Array]  # Takes the inputs as positional arguments.
Check = Callable[[Array, Library], bool]


class Prepared:
    """A call whose inputs are first converted, once for each set of them and outside the timing."""

    def __init__(self, prepare: Callable[..., Callable[[], Array]]) -> None:
        self._prepare = prepare
        self._known: dict[int, tuple[Inputs, Callable[[], Array]]] = {}

    def __call__(self, *inputs: Array) -> Array:
        key = id(inputs[1])  # The weights. They are held, so no other array gets their id.
        if key not in self._known:
            self._known[key] = inputs, self._prepare(*inputs)
        return self._known[key][1]()


@dataclass(frozen=True, kw_only=True)
class Workload(ABC):
    """The fields are the keys of a row in workloads.json."""

    op: str
    family: str = "custom"
    name: str = "unnamed"
    dtype: str = "bf16"

    def __post_init__(self) -> None:
        self.require_choice("dtype", DTYPES)
        for field in ("family", "name"):
            if not isinstance(getattr(self, field), str):
                raise BenchError(f"{field} must be text, not {getattr(self, field)!r}")

    def require_choice(self, field: str, choices: Collection[Any]) -> None:
        value = getattr(self, field)
        if value not in list(choices):
            raise BenchError(f"{field} must be one of {list(choices)}, not {value!r}")

    def require_sizes(self, *fields: str) -> None:
        for field in fields:
            value = getattr(self, field)
            if type(value) is not int or not 1 <= value < 2**40:
                raise BenchError(f"{field} must be an integer from 1 to 2^40, not {value!r}")

    def as_kind(self, kind: type["Workload"]) -> "Workload":
        return kind(**{each.name: getattr(self, each.name) for each in fields(kind)})

    def resized_as(self, plain: "Workload", **changes: Any) -> Any:
        """Takes back the fields that `as_kind` gave."""
        sizes = {each.name: getattr(plain, each.name) for each in fields(plain)}
        return replace(self, **sizes | changes)

    @property
    def type_name(self) -> str:
        return DTYPES[self.dtype]

    @property
    def element_bytes(self) -> int:
        return 4 if self.dtype == "f32" else 2

    @property
    def bytes_moved(self) -> int:
        return self.input_bytes + self.output_bytes

    @property
    def bytes_held(self) -> int:
        """The memory of one call, with what it does not read."""
        return self.bytes_moved

    def make_integers(self) -> Inputs:
        """NumPy arrays, such as indices. Calls get them after the arrays of `make_inputs`."""
        return ()

    def all_inputs(self, library: Library, new_array: Callable[[Shape, str], Array]) -> Inputs:
        return *self.make_inputs(new_array), *map(library.from_numpy, self.make_integers())

    @property
    @abstractmethod
    def input_bytes(self) -> int: ...

    @property
    @abstractmethod
    def output_bytes(self) -> int: ...

    @property
    @abstractmethod
    def flops(self) -> int:
        """Useful operations only."""

    @property
    @abstractmethod
    def shape(self) -> str:
        """The sizes and options, for the table."""

    @abstractmethod
    def scaled(self, flops: float) -> "Workload":
        """A problem of the same character with at most about that many operations."""

    @abstractmethod
    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs: ...

    @abstractmethod
    def wootz_call(self) -> Call: ...

    @abstractmethod
    def peers(self, library: Library) -> dict[str, Call]:
        """The ways in which a user of that library would get the same result."""

    @abstractmethod
    def checker(self, inputs: Inputs, library: Library) -> Check:
        """Tells whether a result, of any library, agrees with float64 on a sample."""

    def checker_of_peers(self, inputs: Inputs, library: Library) -> Check:
        """Another one where the peers are given an easier problem."""
        return self.checker(inputs, library)
