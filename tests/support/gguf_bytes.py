"""GGUF headers that no writer would write."""

import struct

UINT8, UINT32, INT32, FLOAT32, BOOL, STRING, ARRAY, FLOAT64 = 0, 4, 5, 6, 7, 8, 9, 12


def header(fields, tensors=0):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, fields)


def string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def field(name, kind, value):
    return string(name) + struct.pack("<I", kind) + value


def array(name, kind, count, items=b""):
    return field(name, ARRAY, struct.pack("<IQ", kind, count) + items)
