"""Probes: small summaries that differ when an array, a table, a model or a generator of random numbers has changed."""

import itertools
import operator
import pickle
import sys
import zlib
from collections.abc import Callable
from types import GeneratorType
from typing import Any, NamedTuple

_WHOLE_BYTES = 16 * 2**20  # a larger array is sampled
_SAMPLED_ITEMS, _SAMPLED_ROWS = 2**16, 2**12


class Probe(NamedTuple):
    read: Callable[[Any], object]
    is_slow: bool = False  # its cost grows with the data
    is_generator: bool = False  # of random numbers

    def of(self, value: object) -> object:
        try:
            return self.read(value)
        except Exception:  # such as a table with lists in its cells
            return None


def _array(array: Any) -> object:
    if isinstance(array, sys.modules["numpy"].memmap):
        return None  # its content is a file's
    sample = array.flat[:: array.size // _SAMPLED_ITEMS + 1] if array.nbytes > _WHOLE_BYTES else array
    return array.shape, zlib.crc32(sample.tobytes(order="A"))


def _tensor(tensor: Any) -> object:
    if tensor.device.type != "cpu" or tensor.is_sparse or str(tensor.dtype) == "torch.bfloat16":
        return tensor._version  # PyTorch counts changes in place, apart from those made through `.data`
    return _array(tensor.detach().numpy())


def _model(model: Any) -> object:
    return [_tensor(each) for each in itertools.chain(model.parameters(), model.buffers())]


def _table(table: Any) -> object:
    rows = table.iloc[:: len(table) // _SAMPLED_ROWS + 1]
    content = _array(sys.modules["pandas"].util.hash_pandas_object(rows).to_numpy())
    return table.shape, list(getattr(table, "columns", ())), content


def _paused(generator: Any) -> object:
    frame = generator.gi_frame
    return frame and (frame.f_lasti, [id(each) for each in frame.f_locals.values()])


_GENERATOR = Probe(pickle.dumps, is_generator=True)
# By the top package and the name of a class, or of one of its bases, so that no library need be imported.
_PROBES = {
    ("random", "Random"): Probe(lambda generator: generator.getstate(), is_generator=True),
    ("numpy", "Generator"): _GENERATOR,
    ("numpy", "RandomState"): _GENERATOR,
    ("numpy", "BitGenerator"): _GENERATOR,
    ("numpy", "SeedSequence"): Probe(operator.attrgetter("n_children_spawned"), is_generator=True),
    ("torch", "Generator"): Probe(lambda generator: _tensor(generator.get_state()), is_generator=True),
    ("scipy", "QMCEngine"): Probe(operator.attrgetter("num_generated"), is_generator=True),
    ("numpy", "ndarray"): Probe(_array, is_slow=True),
    ("torch", "Tensor"): Probe(_tensor, is_slow=True),
    ("torch", "Module"): Probe(_model, is_slow=True),
    ("pandas", "DataFrame"): Probe(_table, is_slow=True),
    ("pandas", "Series"): Probe(_table, is_slow=True),
    ("scipy", "_spbase"): Probe(lambda matrix: _array(matrix.data), is_slow=True),
    ("omegaconf", "Container"): Probe(repr, is_slow=True),
    ("array", "array"): Probe(zlib.crc32, is_slow=True),
    ("builtins", "bytearray"): Probe(zlib.crc32, is_slow=True),
    ("itertools", "count"): Probe(repr),
    ("builtins", GeneratorType.__name__): Probe(_paused),
    **{("builtins", type(iter(each)).__name__): Probe(operator.length_hint) for each in ([0], (0,), range(0))},
}


def probe_for(kind: type) -> Probe | None:
    found = (_PROBES.get((str(base.__module__).partition(".")[0], base.__name__)) for base in kind.__mro__)
    return next(filter(None, found), None)


def is_global_generator(value: object) -> bool:
    """The generators behind `random.random`, `numpy.random.rand` and `torch.rand`, which `seed=` seeds."""
    places = (("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("torch", "default_generator"))
    return any(getattr(sys.modules.get(module), name, None) is value for module, name in places)
