"""The parts of kiln/kiln.h that Python uses, for ctypes."""

from __future__ import annotations

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_int32,
    c_uint32,
    c_uint64,
    c_void_p,
)

ABI = 1
KINDS = ("none", "tensor", "tensors", "bool", "int", "float", "ints", "string", "bytes", "callback")
OUT, INOUT, OPTIONAL, ON_HOST = 1, 2, 4, 16
CPU, CUDA = 1, 2
PREPARE = 2
INVALID = 1
WARNING = 1
CUDA_SOURCE = 100
ISOLATED = 1
DTYPES = {
    "int8": 0x10800,
    "int16": 0x11000,
    "int32": 0x12000,
    "int64": 0x14000,
    "uint8": 0x10801,
    "float16": 0x11002,
    "float32": 0x12002,
    "float64": 0x14002,
    "bfloat16": 0x11004,
    "bool": 0x10806,
    "uint32": 0x12001,
    "float8_e4m3fn": 0x1080A,
    "float8_e5m2": 0x1080C,
    "complex64": 0x14005,
    "complex128": 0x18005,
}


class Param(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("name", c_char_p),
        ("kind", c_int32),
        ("flags", c_uint32),
        ("dtypes", c_char_p),
        ("shape", c_char_p),
        ("doc", c_char_p),
        ("order", c_char_p),
        ("fallback", c_char_p),
        ("axes", c_char_p),
    )


class Schema(Structure):
    _fields_ = (("size", c_uint32), ("name", c_char_p), ("doc", c_char_p), ("params", c_void_p))


class Setting(Structure):
    _fields_ = (("section", c_char_p), ("key", c_char_p), ("value", c_char_p))


RowFunction = CFUNCTYPE(None, c_void_p, c_void_p, c_int32)
MessageFunction = CFUNCTYPE(None, c_void_p, c_int32, c_char_p)


class Callback(Structure):
    _fields_ = (("function", RowFunction), ("user", c_void_p))


class Value(Structure):
    _fields_ = (("kind", c_int32), ("count", c_uint32), ("pointer", c_char_p))


class Frame(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("device", c_int32 * 2),
        ("stream", c_void_p),
        ("allocate", c_void_p),
        ("release", c_void_p),
        ("allocator", c_void_p),
        ("architecture", c_int32),
        ("provider", c_char_p),
        ("trace", c_void_p),
        ("tracer", c_void_p),
    )


class Options(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("config", c_char_p),
        ("settings", POINTER(Setting)),
        ("message", MessageFunction),
        ("listener", c_void_p),
    )


class Source(Structure):
    _fields_ = (("name", c_char_p), ("text", c_char_p))


class Part(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("format", c_int32),
        ("name", c_char_p),
        ("data", c_char_p),
        ("bytes", c_uint64),
        ("sources", POINTER(Source)),
        ("options", POINTER(c_char_p)),
    )


class Linker(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("version", c_int32),
        ("handle", c_void_p),
        ("code", c_void_p),
        ("bytes", c_uint64),
        ("format", c_int32),
        ("reserved", c_int32),
        ("info_log", c_char_p),
        ("error_log", c_char_p),
    )


class Api(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("version", c_char_p),
        ("error", CFUNCTYPE(c_char_p)),
        ("open", CFUNCTYPE(c_int32, POINTER(Options), POINTER(c_void_p))),
        ("close", c_void_p),
        ("configure", CFUNCTYPE(c_int32, c_void_p, c_char_p, c_char_p, c_char_p)),
        ("add_plugin", c_void_p),
        ("find_op", CFUNCTYPE(c_int32, c_void_p, c_char_p, POINTER(c_void_p))),
        ("op_at", CFUNCTYPE(c_void_p, c_void_p, c_int32)),
        ("case_at", c_void_p),
        ("schema", CFUNCTYPE(POINTER(Schema), c_void_p)),
        ("describe", c_void_p),
        ("call", CFUNCTYPE(c_int32, c_void_p, POINTER(Value), c_int32, POINTER(Frame))),
        ("default_device", c_void_p),
        ("gpu", c_void_p),
        ("allocate", c_void_p),
        ("release", c_void_p),
        ("copy", c_void_p),
        ("create_stream", c_void_p),
        ("destroy_stream", c_void_p),
        ("synchronize", c_void_p),
        ("measure", c_void_p),
        ("report", CFUNCTYPE(c_int32, c_void_p, c_char_p, RowFunction, c_void_p)),
        ("clear_cache", c_void_p),
        ("open_linker", CFUNCTYPE(c_int32, c_void_p, POINTER(c_char_p), POINTER(POINTER(Linker)))),
        ("close_linker", CFUNCTYPE(None, POINTER(Linker))),
        ("add_part", CFUNCTYPE(c_int32, POINTER(Linker), POINTER(Part))),
        ("link", CFUNCTYPE(c_int32, POINTER(Linker))),
    )
