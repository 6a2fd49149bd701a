"""Joins the runs of host code that tests traced values into one tape.

Each test is answered both ways, in separate runs. If one answer makes the host code raise, the test
is an assertion, and becomes a check at run time. Otherwise it becomes a branch.
"""

from collections.abc import Callable, Sequence

from .._errors import CompilationError
from .errors import UnknownValue, Untraceable, brief_place
from .tape import Branch, Check, Decision, Step, Tape

Attempt = Callable[[Sequence[bool]], tuple[list[Step], Exception | None]]
"""From the first answers, to a run's steps and the error that ended it, if any."""

_MOST_BRANCHES = 16
# Errors from tracing or from a faulty kernel, as opposed to the host code's own assertions.
_FAULTS = (Untraceable, CompilationError, TypeError, AttributeError)


def explore(attempt: Attempt) -> Tape:
    branches = 0

    def follow(choices: list[bool]) -> tuple[list[Step], Tape | Exception]:
        """The steps up to the last choice, and all that can come after it."""
        nonlocal branches
        steps, error = attempt(choices)
        if isinstance(error, _FAULTS):
            raise error
        decisions = [(at, step) for at, step in enumerate(steps) if isinstance(step, Decision)]
        rest: Tape | Exception = error or ()
        end = len(steps)
        for number in reversed(range(len(choices), len(decisions))):
            at, decision = decisions[number]
            if_true = _after(steps[at + 1 : end], rest)
            before, if_false = follow([*choices, *[True] * (number - len(choices)), False])
            if not isinstance(if_false, Exception) and not are_alike(before, steps[: at + 1]):
                raise Untraceable(
                    f"{decision.place}: this test of a traced value needs a second run of the host "
                    "code, which did other work than the first; keep no state between calls"
                )
            rest, end = _join(decision, if_true, if_false), at
            branches += not isinstance(rest, Exception) and isinstance(rest[0], Branch)
            if branches > _MOST_BRANCHES:
                raise UnknownValue(
                    f"{decision.place}: the host code has more than {_MOST_BRANCHES} branches on "
                    "traced values; pass the arrays that it tests as constants, such as NumPy's"
                )
        start = decisions[len(choices) - 1][0] + 1 if 0 < len(choices) <= len(decisions) else 0
        return steps[:start], _after(steps[start:end], rest)

    _, tape = follow([])
    if isinstance(tape, Exception):
        raise tape
    return tape


def _after(steps: list[Step], rest: Tape | Exception) -> Tape | Exception:
    return rest if isinstance(rest, Exception) else (*steps, *rest)


def are_alike(ours: Sequence[Step], theirs: Sequence[Step]) -> bool:
    # A NaN equals nothing, but it prints alike.
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(a == b or repr(a) == repr(b) for a, b in pairs)


def _join(
    test: Decision, if_true: Tape | Exception, if_false: Tape | Exception
) -> Tape | Exception:
    if isinstance(if_false, Exception):
        if isinstance(if_true, Exception):
            return if_true
        return (Check(test.condition, True, _message(if_false)), *if_true)
    if isinstance(if_true, Exception):
        return (Check(test.condition, False, _message(if_true)), *if_false)
    return (Branch(test.condition, if_true, if_false),)


def _message(error: Exception) -> str:
    return f"{brief_place(error)}: {type(error).__name__}: {error}"
