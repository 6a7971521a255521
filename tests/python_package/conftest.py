import asyncio
import inspect

import pytest

from crosslock._pytest_plugin import crosslock_client  # noqa: F401


@pytest.fixture(autouse=True)
def client(request):
    """The default store of every test here is an empty `memory://`."""
    return request.getfixturevalue("crosslock_client")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs an `async def` test, and fails it for anything that its loop would only have printed."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    complaints = []

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))
        await test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})

    asyncio.run(main())
    assert complaints == []
    return True
