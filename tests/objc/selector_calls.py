"""Makes a test fail unless it calls the selectors that it stands for."""

import functools
import inspect
import sys

import pytest


def must_call(wanted):
    """`wanted` has an owner, a selector, and whether Stitchwork must call it and not the test.

    A superclass must come before its subclasses, so that they inherit its watchers.
    """

    def decorator(case):
        @functools.wraps(case)
        def watching(**fixtures):
            missed = {(owner.__name__, selector) for owner, selector, _ in wanted}
            with pytest.MonkeyPatch.context() as patch:
                for owner, selector, by_stitchwork in wanted:
                    tick = functools.partial(missed.discard, (owner.__name__, selector))
                    _watch(patch, owner, selector, tick, by_stitchwork)
                case(**fixtures)
            assert not missed, f"never called: {sorted(missed)}"

        return watching

    return decorator


def _watch(patch, owner, selector, tick, by_stitchwork):
    method = inspect.getattr_static(owner, selector)
    is_of_class = isinstance(method, classmethod)
    function = method.__func__ if is_of_class else method

    def watched(*arguments):
        frame = sys._getframe(1)
        while frame.f_code is watched.__code__:
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith("stitchwork") == by_stitchwork:
            tick()
        return function(*arguments)

    patch.setattr(owner, selector, classmethod(watched) if is_of_class else watched)
    for subclass in owner.__subclasses__() if isinstance(owner, type) else ():
        if selector in vars(subclass):
            _watch(patch, subclass, selector, tick, by_stitchwork)
