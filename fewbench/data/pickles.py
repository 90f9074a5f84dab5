"""Reads the pickles in which datasets are published, without running code from them."""

import math
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from fewbench.data import limits
from fewbench.errors import FewbenchError, first_line

_rebuild_scalar: Any = np.int8(0).__reduce__()[0]
_rebuild_from_buffer: Any = np.empty(1).__reduce_ex__(5)[0]


def read_pickle(path: Path) -> Any:
    """Plain values and numpy arrays; a pickle that holds anything else is refused."""
    limits.check_size(path, limits.MAX_PICKLE)
    with path.open("rb") as file:
        try:
            return _DataUnpickler(file, path.stat().st_size).load()
        except MemoryError as error:
            raise FewbenchError(f"{path}: there is not enough memory to read it") from error
        except Exception as error:  # unpickling bad bytes can raise nearly anything
            raise FewbenchError(f"{path}: not a pickle of data: {first_line(error)}") from error


class _CountedSteps(dict[int, Callable[[Any], None]]):
    """What each opcode does, up to a limit: one byte of a pickle can make an object."""

    taken = 0

    def __getitem__(self, opcode: int) -> Callable[[Any], None]:
        self.taken += 1
        if self.taken > limits.MAX_PICKLE_STEPS:
            raise FewbenchError(f"it takes more than the limit of {self.taken - 1:,} steps")
        return super().__getitem__(opcode)


class _DataUnpickler(pickle._Unpickler):
    """Python's unpickler, because the one in C allocates whatever a file tells it to. And numpy
    trusts the sizes and flags in a pickle, so its constructors are never handed out."""

    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, file: IO[bytes], size: int) -> None:
        super().__init__(file, encoding="latin1")
        self._allowance = limits.MAX_PICKLE_RATIO * size + 2**20
        self.dispatch = _CountedSteps(self.dispatch)  # type: ignore[misc]
        self.dispatch[pickle.BUILD[0]] = _DataUnpickler._fill
        self.dispatch[pickle.BYTEARRAY8[0]] = _DataUnpickler._bytearray
        for [opcode] in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3):
            self.dispatch[opcode] = partial(_DataUnpickler._tuple, make=self.dispatch[opcode])

    def load(self) -> Any:
        try:
            return super().load()
        finally:
            vars(self).clear()  # the memo is a cycle, and would keep gigabytes until collected

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"): "ndarray",
            ("numpy", "dtype"): _plain_dtype,
            ("numpy.core.multiarray", "_reconstruct"): lambda *_: np.empty(0),
            ("numpy.core.multiarray", "scalar"): self._scalar,
            ("numpy.core.numeric", "_frombuffer"): _rebuild_from_buffer,
            ("_codecs", "encode"): self._bytes,
        }.get((module.replace("numpy._core", "numpy.core"), name))
        if allowed is None:
            raise FewbenchError(f"it asks to run {module}.{name}")
        return allowed

    def _fill(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, np.dtype):
            own: Any = target.__reduce__()[2]
            version, _, *rest = own
            target.__setstate__((version, state[1], *rest))  # type: ignore[attr-defined]
        elif isinstance(target, np.ndarray) and not target.size:
            *_, shape, dtype, _, data = state
            count = math.prod(map(int, shape))
            self._spend(count * max(dtype.itemsize, 1))
            if dtype.hasobject and len(data) != count:
                raise FewbenchError("an array's shape does not fit its contents")
            target.__setstate__(state)
        else:
            raise FewbenchError(f"it asks to change a {type(target).__name__}")

    def _tuple(self, make: Callable[[Any], None]) -> None:
        """A tuple of itself twice, sixty times over, is tiny until it is hashed."""
        make(self)
        nested = [self.stack[-1]]
        while nested:
            self._spend(len(items := nested.pop()))
            nested += [item for item in items if type(item) is tuple]

    def _bytearray(self) -> None:
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    def _scalar(self, dtype: np.dtype[Any], data: object) -> Any:
        self._spend(dtype.itemsize)
        return _rebuild_scalar(dtype, data)

    def _bytes(self, text: str, _encoding: str) -> bytes:
        self._spend(len(text))
        return text.encode("latin1")

    def _spend(self, size: int) -> None:
        self._allowance -= abs(size)
        if self._allowance < 0:
            raise FewbenchError(
                f"it expands past the limit of {limits.MAX_PICKLE_RATIO} times its size"
            )


def _plain_dtype(code: str, *_: object) -> np.dtype[Any]:
    if not isinstance(code, str) or np.dtype(code).kind not in "biufcSUO":
        raise FewbenchError("it holds an array of something other than numbers or text")
    return np.dtype(code, copy=True)
