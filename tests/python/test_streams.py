"""Streams, allocators and CUDA graphs.

Most tests stall a stream and queue an input's real values behind the stall. Work that is not
ordered after that stream then reads zeros.
"""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import wootz
from harness import eventually, small_integers
from libraries import Producer, make, read

gpu = pytest.mark.gpu
DTYPE = "float16"

# A deep, small product is split along K, so it needs scratch memory.
A, B = small_integers(16, 8192) // 2, small_integers(8192, 24)
PRODUCT = A @ B


@pytest.fixture
def operands():
    """PyTorch operands whose kernel is loaded, so that a call returns well within a stall."""
    a, b = make(A, DTYPE, "cuda"), make(B, DTYPE, "cuda")
    wootz.matmul(a, b)
    stall(1)
    a.clone().zero_().copy_(a)  # Loading a kernel may wait for the device.
    torch.cuda.synchronize()
    return a, b


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def stall(cycles=10**9):
    """Keeps PyTorch's current stream busy, for about half a second by default."""
    torch.cuda._sleep(cycles)


def arriving_late(tensor, stream):
    late = torch.zeros_like(tensor)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        stall()
        late.copy_(tensor)
    return late


def as_cupy(cupy, tensor):
    """The same memory, with no stream exchange."""
    memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), tensor.nbytes, tensor, tensor.device.index)
    return cupy.ndarray(tuple(tensor.shape), DTYPE, cupy.cuda.MemoryPointer(memory, 0))


@contextmanager
def cupy_stream(cupy):
    """Makes a new stream current in CuPy, and gives PyTorch's name for it."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        yield torch.cuda.ExternalStream(stream.ptr)
        stream.synchronize()


@pytest.mark.parametrize(
    "stream",
    [
        0,
        0x7000_0000_0000,
        SimpleNamespace(__cuda_stream__=lambda: (0, 16)),
        SimpleNamespace(__cuda_stream__=(0, 16)),
        SimpleNamespace(cuda_stream=16),
        SimpleNamespace(ptr=16),
    ],
)
@pytest.mark.parametrize("library", ["numpy", "torch", "dlpack"])
def test_cpu_calls_ignore_the_stream(library, stream):
    result = wootz.matmul(make(A, library=library), make(B, library=library), stream=stream)
    assert_array_equal(read(result), PRODUCT)


@gpu
class TestPyTorch:
    def test_the_current_stream_is_used_without_waiting(self, operands):
        a, b = operands
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            wootz.matmul(a, b)  # Fills this stream's pool of memory.
            result = wootz.matmul(arriving_late(a, stream), b)
            assert not stream.query()
            assert_array_equal(read(result), PRODUCT)

    @pytest.mark.parametrize(
        "spell",
        [
            lambda stream: stream,
            lambda stream: stream.cuda_stream,
            lambda stream: SimpleNamespace(__cuda_stream__=lambda: (0, stream.cuda_stream)),
        ],
        ids=["torch", "handle", "protocol"],
    )
    def test_the_keyword_chooses_the_stream_and_its_memory(self, operands, spell):
        a, b = operands
        stream = torch.cuda.Stream()
        result = wootz.matmul(arriving_late(a, stream), b, stream=spell(stream))
        assert torch.cuda.current_stream() == torch.cuda.default_stream()
        stream.synchronize()
        assert_array_equal(read(result), PRODUCT)
        assert self.owning_stream(result) == stream.cuda_stream

    @pytest.mark.parametrize("handle", [0, 1])
    def test_both_handles_of_the_default_stream(self, operands, handle):
        a, b = operands
        late = arriving_late(a, torch.cuda.default_stream())
        with torch.cuda.stream(torch.cuda.Stream()):
            result = wootz.matmul(late, b, stream=handle)
        assert_array_equal(read(result), PRODUCT)
        assert self.owning_stream(result) == 0

    def test_the_per_thread_default_stream_is_refused(self, operands):
        with pytest.raises(ValueError, match="matmul: stream is the per-thread default stream"):
            wootz.matmul(*operands, stream=2)

    def test_a_negated_view_is_resolved_on_the_chosen_stream(self, operands):
        a, b = operands
        stream = torch.cuda.Stream()
        result = wootz.matmul(torch._neg_view(arriving_late(a, stream)), b, stream=stream)
        stream.synchronize()
        assert_array_equal(read(result), -PRODUCT)

    def test_only_the_result_stays_allocated(self, operands):
        gc.collect()
        before = torch.cuda.memory_allocated()
        result = wootz.matmul(*operands)
        assert result.nbytes <= torch.cuda.memory_allocated() - before < result.nbytes + 512

    @pytest.mark.parametrize("with_out", [False, True])
    def test_a_graph_replays_with_new_values(self, operands, with_out):
        a, b = operands
        out = make(PRODUCT * 0, DTYPE, "cuda") if with_out else None
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = wootz.matmul(a, b, out=out)
        for sign in (-1, 1, -1):
            a.neg_()
            graph.replay()
            assert_array_equal(read(result), sign * PRODUCT)

    def test_a_first_call_can_be_captured(self):
        c, a, b = (make(x, DTYPE, "cuda") for x in (PRODUCT.T, B.T, A.T))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = wootz.addmm(c, a, b, -2, activation="relu", out_dtype="float32")
        graph.replay()
        assert_array_equal(read(result), np.maximum(-PRODUCT.T, 0))

    def test_operands_on_a_device_that_is_not_current(self):
        if torch.cuda.device_count() < 2:
            pytest.skip("needs two GPUs")
        result = wootz.matmul(make(A, DTYPE, "cuda:1"), make(B, DTYPE, "cuda:1"))
        assert (result.device.index, torch.cuda.current_device()) == (1, 0)
        assert_array_equal(read(result), PRODUCT)

    @staticmethod
    def owning_stream(tensor):
        (stream,) = (
            segment["stream"]
            for segment in torch.cuda.memory_snapshot()
            if 0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]
        )
        return stream


@gpu
class TestCuPy:
    def test_the_current_stream_is_used_without_waiting(self, cupy, operands):
        a, b = (as_cupy(cupy, x) for x in operands)
        with cupy_stream(cupy) as stream:
            wootz.matmul(a, b)  # Fills this stream's pool of memory.
            result = wootz.matmul(as_cupy(cupy, arriving_late(operands[0], stream)), b)
            assert not stream.query()
            assert_array_equal(read(result), PRODUCT)

    def test_the_keyword_chooses_the_stream_and_its_memory(self, cupy, operands):
        stream = cupy.cuda.Stream(non_blocking=True)
        late = arriving_late(operands[0], torch.cuda.ExternalStream(stream.ptr))
        allocating_streams = set()

        def allocate(size):
            allocating_streams.add(cupy.cuda.get_current_stream().ptr)
            return cupy.get_default_memory_pool().malloc(size)

        with cupy.cuda.using_allocator(allocate):
            result = wootz.matmul(as_cupy(cupy, late), as_cupy(cupy, operands[1]), stream=stream)
        assert allocating_streams == {stream.ptr}
        assert cupy.cuda.get_current_stream().ptr == 0
        stream.synchronize()
        assert_array_equal(read(result), PRODUCT)

    def test_a_graph_replays_with_new_values(self, cupy, operands):
        a, b = (as_cupy(cupy, x) for x in operands)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            result = wootz.matmul(a, b)
            graph = stream.end_capture()
        for sign in (-1, 1):
            operands[0].neg_()
            torch.cuda.synchronize()
            graph.launch(stream)
            stream.synchronize()
            assert_array_equal(read(result), sign * PRODUCT)

    def test_the_per_thread_default_stream(self, cupy, operands):
        a, b = (as_cupy(cupy, x) for x in operands)
        result = wootz.matmul(a, b, stream=cupy.cuda.Stream.ptds)
        cupy.cuda.Stream.ptds.synchronize()
        assert_array_equal(read(result), PRODUCT)

    def test_a_mixed_call_waits_for_both_current_streams(self, cupy, operands):
        a, b = operands
        with cupy_stream(cupy) as stream:
            result = wootz.matmul(a, as_cupy(cupy, arriving_late(b, stream)))
            assert_array_equal(read(result), PRODUCT)

    def test_both_current_streams_wait_for_a_mixed_call(self, cupy, operands):
        a, b = operands
        out = make(PRODUCT * 0, DTYPE, "cuda", "cupy")
        with cupy_stream(cupy):
            wootz.matmul(arriving_late(a, torch.cuda.current_stream()), b, out=out)
            assert_array_equal(read(out), PRODUCT)


@gpu
class TestOtherProducers:
    def test_they_are_told_the_stream(self, operands):
        a, b = (Producer(x) for x in operands)
        stream = torch.cuda.Stream()
        wootz.matmul(a, b)
        wootz.matmul(a, b, stream=stream)
        with torch.cuda.stream(stream):
            wootz.matmul(operands[0], b)
        torch.cuda.synchronize()
        assert a.streams == [1, stream.cuda_stream]
        assert b.streams == [1, stream.cuda_stream, stream.cuda_stream]

    def test_the_consumer_of_a_plain_result_waits_for_it(self, operands):
        a, b = operands
        launch = torch.cuda.Stream()
        result = wootz.matmul(Producer(arriving_late(a, launch)), b, stream=launch)
        with torch.cuda.stream(torch.cuda.Stream()):
            assert_array_equal(read(result), PRODUCT)

    def test_inputs_are_held_until_the_work_ends(self, operands):
        a, b = operands
        stream = torch.cuda.Stream()
        out = wootz.matmul(a, b, stream=stream)
        producer = Producer(arriving_late(b, stream))
        reference = weakref.ref(producer)
        wootz.matmul(a, producer, out=out, stream=stream)
        del producer
        assert reference() is not None
        stream.synchronize()
        assert eventually(lambda: reference() is None)

    def test_inputs_are_held_when_a_call_runs_out_of_memory(self, cupy, operands):
        # Both have their channels first, and the weight at least is copied into scratch memory.
        image = make(small_integers(2, 32, 8, 64), DTYPE, "cuda", "cupy").transpose(0, 2, 3, 1)
        weight = make(small_integers(32, 32, 3, 3), DTYPE, "cuda").permute(0, 2, 3, 1)
        out = wootz.conv2d(image, weight)
        sizes = []

        def refuse(size):
            sizes.append(size)
            raise MemoryError

        producer = Producer(weight)
        reference = weakref.ref(producer)
        stall()
        with cupy.cuda.using_allocator(refuse), suppress(MemoryError):
            wootz.conv2d(image, producer, out=out)
        del producer
        assert len(sizes) == 1
        assert reference() is not None
        assert eventually(lambda: reference() is None)

    def test_a_thread_may_call_after_the_executors_have_closed(self, operands, monkeypatch):
        (closed := ThreadPoolExecutor()).shutdown()  # As they all do when the main thread ends.
        monkeypatch.setattr("wootz._arrays.streams._holder", closed)
        assert_array_equal(read(wootz.matmul(*map(Producer, operands))), PRODUCT)

    def test_jax_waits_for_a_result(self, operands):
        a = make(A, DTYPE, "cuda", "jax")
        read(-wootz.matmul(a, operands[1]))  # Compiles JAX's kernel.
        stream = torch.cuda.Stream()
        result = wootz.matmul(a, arriving_late(-operands[1], stream), stream=stream)
        assert_array_equal(read(-result), PRODUCT)
