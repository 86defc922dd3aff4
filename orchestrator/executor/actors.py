"""Ray actors whose calls keep the argument and result types of their class."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import ray

from orchestrator.executor.facts import Trouble
from orchestrator.util.errors import SetupError

Class = TypeVar("Class")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Actor(Generic[Class]):
    """A handle to an instance of `Class` on a node. Write `actor.call(Agent.ping)`, which mypy can check."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def call(
        self,
        method: Callable[Concatenate[Class, Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Future[Result]:
        future: Future[Result] = getattr(self._handle, method.__name__).remote(*arguments, **keywords).future()
        return future

    def kill(self) -> None:
        ray.kill(self._handle)


def first_line(error: BaseException) -> str:
    return next(iter(str(getattr(error, "cause", None) or error).strip().splitlines()), type(error).__name__)[:300]


def trouble_of(error: BaseException) -> Trouble:
    return Trouble(first_line(error), has_remedy=isinstance(getattr(error, "cause", None), SetupError))
