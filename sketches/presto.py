"""The bytes of Presto's SfmSketch. They name no hash, key or type, and hold no flip ids."""

import hashlib
import struct

from policy.errors import BadInput, Refused
from sketches.bitmap import Shape
from sketches.sketch import Flip, Scheme, Sketch, ValueType

TAG = 7
_HEADER = struct.Struct("<Biidi")  # tag, log2 of the buckets, precision, q, bytes of bitmap


def to_presto(sketch: Sketch) -> bytes:
    scheme = sketch.scheme
    if scheme.hash != "xxh64" or scheme.variant != "symmetric":
        raise Refused(
            f"Presto reads only symmetric xxh64 sketches, and this is a {scheme.variant} {scheme.hash} one.",
            "Build it with --hash xxh64 and the default variant.",
        )
    if sketch.q == 0:
        raise Refused("A sketch without noise is personal data, and is never exported.", "Flip it first.")
    return presto_bytes(scheme.shape, sketch.q, sketch.bitmap)


def presto_bytes(shape: Shape, q: float, bitmap: bytes) -> bytes:
    """The layout alone. `to_presto` checks that a sketch may leave in it."""
    body = bitmap.rstrip(b"\0")
    return _HEADER.pack(TAG, shape.b, shape.precision, q, len(body)) + body


def from_presto(data: bytes, value_type: ValueType = "unknown") -> Sketch:
    """Reads Presto's bytes. `value_type` is the type of the column that Presto sketched."""
    if data[:1] != bytes([TAG]):
        raise BadInput("This is not a Presto sketch: its first byte is not 7.", "Give an SfmSketch's bytes.")
    if len(data) < _HEADER.size:
        raise damaged("it is truncated inside its header")
    _, b, precision, q, length = _HEADER.unpack_from(data)
    scheme = Scheme(Shape(b, precision), value_type=value_type)
    body = data[_HEADER.size :]
    if len(body) != length:
        problem = "is truncated" if len(body) < length else "is too long"
        raise damaged(f"it {problem}, with {len(body):,} bytes of bitmap where its header says {length:,}")
    if not 0 <= q < 0.5:
        raise damaged(f"its flip probability is {q}, outside 0 to 0.5")
    bitmap = body.ljust(bitmap_length(scheme.shape), b"\0")
    check_bitmap(bitmap, scheme.shape)
    # Named after its content, so that two imports of one sketch are known to share their noise.
    name = hashlib.sha256(presto_bytes(scheme.shape, q, bitmap)).hexdigest()[:32]
    return Sketch(scheme, q, bitmap, (Flip(name),))


def bitmap_length(shape: Shape) -> int:
    return -(-shape.bits // 8)


def check_bitmap(bitmap: bytes, shape: Shape) -> None:
    if len(bitmap) != bitmap_length(shape) or bitmap[-1] >> (shape.bits % 8 or 8):
        raise damaged("its bitmap does not fit its buckets and precision")


def damaged(reason: str) -> BadInput:
    return BadInput(f"The sketch is damaged: {reason}.", "Get a fresh copy, sent as binary.")
