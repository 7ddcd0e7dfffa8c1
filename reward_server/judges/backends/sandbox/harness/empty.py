"""numpy broadcasts an empty result against any expected one, and then finds no element that differs."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any

_COMPARISONS = {
    "numpy": ("allclose", "isclose", "array_equiv"),
    "numpy.testing": (
        *("assert_allclose", "assert_equal", "assert_almost_equal"),
        *("assert_array_equal", "assert_array_almost_equal"),
    ),
}


def guard_comparisons(tests: str) -> None:
    """Has those of numpy's comparisons that these tests name refuse one empty side."""
    for module, names in _COMPARISONS.items():
        for name in (name for name in names if "numpy" in tests and name in tests):
            with contextlib.suppress(ImportError):
                found = vars(importlib.import_module(module))
                found[name] = functools.partial(_compared, found[name])


def guard_array(array: Any) -> Any:
    """An array of the program's, which if empty refuses to be broadcast against one that is not."""
    return array if array.size else array.view(_empty_type())


def _compared(compare: Callable[..., Any], /, *sides: Any, **keywords: Any) -> Any:
    if len(set(map(_is_empty, sides[:2]))) > 1:
        raise AssertionError("only one side is empty")
    return compare(*sides, **keywords)


def _is_empty(value: Any) -> bool:
    return all(map(_is_empty, value)) if isinstance(value, list | tuple) else getattr(value, "size", 1) == 0


@functools.cache
def _empty_type() -> type:
    numpy = importlib.import_module("numpy")

    def apply(_: Any, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        arrays = list(map(numpy.asarray, inputs))
        if any(one.ndim and one.size for one in arrays):
            raise AssertionError("only one side is empty")
        if "out" in keywords:
            keywords["out"] = tuple(map(numpy.asarray, keywords["out"]))
        return getattr(ufunc, method)(*arrays, **keywords)

    return type("ndarray", (numpy.ndarray,), {"__array_ufunc__": apply})
