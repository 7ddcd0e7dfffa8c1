"""What one process may do with an object that stays in the other."""

from collections import deque
from collections.abc import Callable
from functools import partialmethod
from typing import Any

# These would hand the program an expected value, or let it say itself whether it is right.
_PREDICATES = {name for one in (str, set, float) for name in dir(one) if name[:2] == "is" or name[-5:] == "swith"}


def is_withheld(name: str) -> bool:
    """Whether the other side may not supply an attribute of this name."""
    return name in _PREDICATES or (name.startswith("__") and name != "__name__")


class Remote:
    """An object of the other process. It is never asked to compare, or for its distance from a plain value."""

    def __init__(self, ask: Callable[..., Any], number: int) -> None:
        vars(self).update(_Remote__ask=ask, _Remote__number=number, _Remote__role="")

    __doc__ = property(lambda self: self.__do("getattr", "__doc__"))

    def __do(self, operation: str, /, *arguments: Any, **keywords: Any) -> Any:
        return self.__ask(operation, self.__number, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        if is_withheld(name):
            raise AttributeError(name)
        return self.__do("getattr", name)

    def __setattr__(self, name: str, value: Any) -> None:
        self.__do("setattr", name, value)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        result = self.__do("call", *arguments, **keywords)
        if self.__role == "class" and isinstance(result, Remote):
            vars(result)["_Remote__role"] = "instance"
        return result

    def __contains__(self, item: Any) -> bool:
        """Only what the tests built from a class is asked. A function's result could claim to hold whatever is due."""
        return bool(self.__do("contains", item)) if self.__role == "instance" else item in (one for one in self)

    def __eq__(self, other: object) -> Any:
        """As a dataclass would have it, but worked out on this side."""
        if isinstance(other, dict | list | set | deque):
            return not isinstance(own := self.__do("contents"), Remote) and own == other
        if self is other or not isinstance(other, Remote):
            return self is other or NotImplemented
        (kind, fields), theirs = self.__do("fields"), other.__do("fields")
        return type(fields) is dict and bool(fields) and theirs == (kind, fields)

    __hash__ = object.__hash__

    def __arithmetic(self, operation: str, other: object) -> Any:
        return self.__do(operation, other) if isinstance(other, Remote) else NotImplemented

    __add__, __sub__ = partialmethod(__arithmetic, "add"), partialmethod(__arithmetic, "sub")

    def __scaled(self, operation: str, other: object) -> Any:
        """A plain result could be the 1 that `result / expected` is compared with."""
        result = self.__do(operation, other)
        return result if isinstance(other, Remote) or isinstance(result, Remote) else NotImplemented

    __mul__, __rmul__ = partialmethod(__scaled, "mul"), partialmethod(__scaled, "rmul")
    __truediv__ = partialmethod(__scaled, "truediv")
    __neg__, __abs__ = partialmethod(__do, "neg"), partialmethod(__do, "abs")
    __int__, __float__ = partialmethod(__do, "int"), partialmethod(__do, "float")
    __round__, __format__ = partialmethod(__do, "round"), partialmethod(__do, "format")
    __reversed__, __delitem__ = partialmethod(__do, "reversed"), partialmethod(__do, "delitem")
    __enter__ = partialmethod(__do, "enter")

    def __exit__(self, kind: Any, *_: object) -> None:
        """It can swallow no exception, as that may be a failed test."""
        self.__do("exit", kind if kind and issubclass(kind, Exception) else None)

    def __getitem__(self, key: Any) -> Any:
        return self.__do("getitem", key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.__do("setitem", key, value)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, Remote) and bool(self.__do("has_instance", instance))

    def __iter__(self) -> Any:
        return self.__do("iter")

    def __next__(self) -> Any:
        return self.__do("next")

    def __len__(self) -> Any:
        return self.__do("len")

    def __bool__(self) -> Any:
        return self.__do("bool")

    def __str__(self) -> Any:
        return self.__do("str")

    def __repr__(self) -> Any:
        return self.__do("repr")


def take_for_class(remote: Remote) -> None:
    """What a call of it makes is itself under test."""
    vars(remote)["_Remote__role"] = "class"
