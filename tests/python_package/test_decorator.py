import asyncio
import contextlib
import functools
import inspect

import pytest

import crosslock
from crosslock import ConfigError, LockLost, LockTimeout, SelfDeadlock, lock, testing

from .helpers import is_free


def held_names():
    return sorted(holder.name for holder in crosslock.holders())


def test_function_runs_under_the_lock_and_keeps_its_identity():
    @lock("job", timeout=0)
    def work(first, *, second=2):
        """Does it."""
        return first, second, held_names()

    assert work(1, second=3) == (1, 3, ["job"])
    assert (work.__name__, work.__doc__) == ("work", "Does it.")
    assert str(inspect.signature(work)) == "(first, *, second=2)"
    with testing.hold("job"), pytest.raises(LockTimeout):
        work(1)


def test_name_comes_from_the_arguments_of_each_call():
    class Bank:
        @lock(lambda self, customer: f"customer:{customer}")
        def bill(self, customer):
            return held_names()

        @crosslock.lock_all(lambda self, *accounts: accounts)
        def transfer(self, *accounts):
            return held_names()

    assert Bank().bill(1) == ["customer:1"]
    assert Bank().bill(customer=2) == ["customer:2"]
    assert Bank().transfer("b", "a") == ["a", "b"]
    assert held_names() == []


async def test_async_function_holds_the_lock_across_its_awaits():
    steps = []

    async def work(number):
        steps.append(number)
        await asyncio.sleep(0.01)
        steps.append(number)
        return number

    class Work:
        async def __call__(self, number):
            return await work(number)

    forms = [lock("job")(form) for form in (work, functools.partial(work), Work())]
    assert all(map(inspect.iscoroutinefunction, forms))
    assert await asyncio.gather(*(form(number) for number, form in enumerate(forms))) == [0, 1, 2]
    assert steps == [0, 0, 1, 1, 2, 2]


async def test_async_function_is_cancelled_on_loss():
    @lock(lambda name: name, cancel_on_loss=True)
    async def work(name):
        testing.lose(name)
        await asyncio.Future()

    with pytest.raises(LockLost):
        await work("job")


def test_recursion_is_an_error_and_not_a_hang():
    @lock("job")
    def work():
        work()

    with pytest.raises(SelfDeadlock):
        work()
    assert is_free("job")


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    "function",
    [
        generator,
        async_generator,
        functools.partial(generator),
        contextlib.contextmanager(generator),
        contextlib.asynccontextmanager(async_generator),
    ],
)
def test_generator_is_refused_because_its_body_would_run_unlocked(function):
    with pytest.raises(ConfigError, match="generator"):
        lock("job")(function)


def test_coroutine_behind_a_plain_wrapper_is_refused_because_it_would_run_unlocked():
    with pytest.raises(ConfigError, match="async def"):
        lock("job")(lambda: asyncio.sleep(0))()
    assert is_free("job")


def test_misuse_is_explained():
    @lock
    def bare(customer): ...

    with pytest.raises(ConfigError, match="needs a name"):
        bare(42)
    with pytest.raises(ConfigError, match="only be used as a decorator"):
        lock(lambda: "job").acquire()
    with pytest.raises(ConfigError, match="ttl"):
        lock(lambda: "job", ttl=0)(print)
    with pytest.raises(ConfigError, match="must be a str, not int"):
        lock(lambda customer: customer)(pytest.fail)(42)
