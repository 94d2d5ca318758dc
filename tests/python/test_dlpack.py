"""What DLPack allows a producer, and the usual libraries never do."""

import ctypes
import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wootz
from harness import small_integers
from libraries import Producer, make, read

A, B = small_integers(4, 6), small_integers(6, 5)


class VersionedTensor(ctypes.Structure):
    _fields_ = [
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    ]


capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Edited(Producer):
    """Changes fields of NumPy's capsule."""

    def __init__(self, array, **fields):
        super().__init__(array)
        self.fields = fields

    def __dlpack__(self, **keywords):
        capsule = super().__dlpack__(**keywords)
        tensor = VersionedTensor.from_address(capsule_pointer(capsule, b"dltensor_versioned"))
        for name, value in self.fields.items():
            setattr(tensor, name, value)
        return capsule


def test_a_byte_offset_is_added_to_inputs_and_outputs():
    def offset(array):
        return Edited(array, data=array.ctypes.data - 4096, byte_offset=4096)

    out = np.zeros((4, 5), "f")
    wootz.matmul(offset(A.astype("f")), make(B), out=offset(out))
    assert_array_equal(out, A @ B)


@pytest.mark.parametrize(
    "fields", [{"strides": None}, {"minor": 99}, {"flags": 3}, {"device_type": 3}], ids=str
)
def test_null_strides_a_later_minor_version_flags_and_pinned_memory_are_read(fields):
    assert_array_equal(read(wootz.matmul(Edited(A.astype("f"), **fields), make(B))), A @ B)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"major": 2}, TypeError, "a fresh capsule of version 0 or 1"),
        ({"lanes": 4}, TypeError, "has type DLPack code 2 (4 lanes of 32 bits)"),
        ({"device_type": 10}, ValueError, "is on a device of DLPack type 10"),
    ],
)
def test_a_refused_capsule_is_deleted_once(fields, error, message):
    array = A.astype("f")
    producer = Edited(array, **fields)
    references = sys.getrefcount(array)  # A capsule holds one until its deleter runs.
    with pytest.raises(error, match=f"matmul: a .*{re.escape(message)}"):
        wootz.matmul(producer, make(B))
    assert sys.getrefcount(array) == references


def test_an_mlx_array_is_not_written():
    array = type("array", (Producer,), {"__module__": "mlx.core"})
    stored = np.zeros((4, 5), np.float32)
    with pytest.raises(TypeError, match="matmul: out is an MLX array, whose copies would change"):
        wootz.matmul(A.astype(np.float32), B.astype(np.float32), out=array(stored))
    assert not stored.any()
