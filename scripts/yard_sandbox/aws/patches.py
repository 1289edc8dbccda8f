"""Wraps moto's methods."""

import functools
from collections.abc import Callable
from typing import Any

Method = Callable[..., Any]


def around(owner: type) -> Callable[[Method], Method]:
    """Replaces the method of the same name. The replacement gets the original, bound, after `self`."""

    def install(replacement: Method) -> Method:
        original = getattr(owner, replacement.__name__)

        @functools.wraps(original)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            return replacement(self, functools.partial(original, self), *args, **kwargs)

        setattr(owner, replacement.__name__, method)
        return replacement

    return install


def added_to(owner: type) -> Callable[[Method], Method]:
    """Supplies an operation that moto lacks, or replaces one outright."""

    def install(method: Method) -> Method:
        setattr(owner, method.__name__, method)
        return method

    return install


def echo(model: Any, request: Any, *names: str) -> None:
    """Keeps parameters that moto drops. Its serializer finds them again under their API names."""
    for name in names:
        if (value := request._get_param(name)) is not None:
            setattr(model, name, value)
