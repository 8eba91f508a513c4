"""Arrays without numpy, so that the bundle's checks need nothing but Python."""

import ast
import math
import random
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path

CODES = {"b1": "?", "i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}
CODES |= {"f2": "e", "f4": "f", "f8": "d"}
# Made-up arrays repeat with this period. It is a prime, so no two rows or tiles of a usual size are alike.
PERIOD = 65521


@dataclass(frozen=True)
class Array:
    #: As numpy abbreviates it, such as `f4`.
    dtype: str
    shape: tuple[int, ...]
    data: bytes

    def values(self) -> tuple[float, ...]:
        return struct.unpack(f"<{math.prod(self.shape)}{CODES[self.dtype]}", self.data)


def made_up(seed: int, shape: tuple[int, ...], dtype: str = "f4", deviation: float = 1.0) -> Array:
    """Uniform values, which are the same on every machine."""
    generator, count = random.Random(seed), math.prod(shape)
    values = [(generator.random() - 0.5) * math.sqrt(12) * deviation for _ in range(min(count, PERIOD))]
    period = struct.pack(f"<{len(values)}{CODES[dtype]}", *values)
    return Array(dtype, shape, (period * (count // PERIOD + 1))[: count * int(dtype[1])])


def load(path: Path) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            file = archive.read(name)
            start = 10 if file[6] == 1 else 12
            end = start + int.from_bytes(file[8:start], "little")
            header = ast.literal_eval(file[start:end].decode())
            if header["fortran_order"]:
                raise ValueError(f"{name} in {path} is in column order")
            arrays[name.removesuffix(".npy")] = Array(header["descr"][1:], header["shape"], file[end:])
    return arrays


def save(path: Path, arrays: dict[str, Array]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            header = repr({"descr": f"<{array.dtype}", "fortran_order": False, "shape": array.shape}).ljust(117) + "\n"
            archive.writestr(f"{name}.npy", b"\x93NUMPY\1\0" + struct.pack("<H", 118) + header.encode() + array.data)


def mismatch(found: dict[str, Array], expected: dict[str, Array], tolerance: float | None) -> str:
    """Says how the outputs differ, if they do.

    `tolerance` is a fraction of an output's largest magnitude. Without one, each element has rtol 1e-3 and atol 1e-4.
    """
    for name, wanted in expected.items():
        array = found.get(name)
        if array is None or (array.dtype, array.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {array and (array.dtype, array.shape)}, not {(wanted.dtype, wanted.shape)}"
        values = wanted.values()
        if not wanted.dtype.startswith("f"):
            rtol, atol = 0.0, 0.0
        elif tolerance is None:
            rtol, atol = 1e-3, 1e-4
        else:
            rtol, atol = 0.0, tolerance * max((abs(value) for value in values if math.isfinite(value)), default=0)
        wrong = [
            (index, a, b)
            for index, (a, b) in enumerate(zip(array.values(), values, strict=True))
            if not (a == b or (a != a and b != b) or (math.isfinite(b) and abs(a - b) <= atol + rtol * abs(b)))
        ]
        if wrong:
            index, a, b = wrong[0]
            return f"{len(wrong)} of {len(values)} elements of {name} are off; element {index} is {a:.6g}, not {b:.6g}"
    return ""
