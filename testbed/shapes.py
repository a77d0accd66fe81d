"""Check the shapes that the source's annotations state, for the tests.

jaxtyping's import hook would wrap every function, and slow the searches' inner loops severalfold.
"""

import inspect
import pkgutil
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from types import UnionType
from typing import Any, Union, get_args, get_origin

from jaxtyping import AbstractArray, jaxtyped


def check_all(*packages: str) -> None:
    """Wrap each function and method that has an annotated array, wherever it is imported."""
    for package in map(import_module, packages):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            module = import_module(found.name)
            classes = [one for one in vars(module).values() if inspect.isclass(one)]
            for owner in (module, *(one for one in classes if one.__module__ == found.name)):
                for name, value in list(vars(owner).items()):
                    own = inspect.isfunction(value) and value.__module__.startswith(packages)
                    if own and not name.startswith("__") and checked(value) is not value:
                        setattr(owner, name, checked(value))


@cache
def checked(function: Callable[..., Any]) -> Callable[..., Any]:
    """Raise if an argument or the result has another shape or dtype than its annotation.

    Whether it is NumPy's or JAX's array is left open, since kernels take both.
    """
    signature = inspect.signature(function)
    wanted = {name: _arrays(one.annotation) for name, one in signature.parameters.items()}
    wanted["return"] = _arrays(signature.return_annotation)
    if not any(wanted.values()) or hasattr(function, "__wrapped__"):
        return function

    def check(name: str, value: Any) -> None:
        if (
            wanted[name]
            and hasattr(value, "dtype")
            and not any(isinstance(value, k) for k in wanted[name])
        ):
            raise TypeError(
                f"{function.__module__}.{function.__qualname__}: {name} is {value.dtype}"
                f"{value.shape}, and not {wanted[name][0].__name__}."
            )

    @wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        # The function's own errors come first.
        result = function(*arguments, **options)
        with jaxtyped("context"):
            for name, value in signature.bind(*arguments, **options).arguments.items():
                check(name, value)
            check("return", result)
        return result

    return wrapper


def _arrays(annotation: Any) -> list[Any]:
    if isinstance(annotation, type) and issubclass(annotation, AbstractArray):
        return [annotation.dtype[Any, annotation.dim_str.replace("+", "_and_")]]
    is_union = get_origin(annotation) in (Union, UnionType)
    return [kind for part in get_args(annotation) if is_union for kind in _arrays(part)]
