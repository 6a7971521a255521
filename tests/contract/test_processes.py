"""Holders that are killed, frozen, forked, or simply end."""

import pytest

from support import LANGUAGES, PATIENCE, WorkerError, in_parallel, run_python, stopwatch

from .checks import assert_free, assert_taken

pytestmark = pytest.mark.stores(shared=True)


def test_killed_holders_lock_slot_and_id_come_back(store, name):
    # Where they come back at once, a ttl longer than the test's patience proves it.
    ttl = 30 if store.ends_with_holder else store.short_ttl
    worker, rival = store.worker(ttl=ttl), store.connected(ttl=store.short_ttl)
    with rival.semaphore(f"{name}-pool", 2):
        worker.call("acquire", name)
        token = worker.call("fencing_token", name)
        assert worker.call("instance_id", f"{name}-service", 1) == 1
        assert worker.call("semaphore", f"{name}-pool", 2) == 2
        worker.kill()
        elapsed = stopwatch()
        with rival.lock(name, timeout=ttl + PATIENCE) as held:
            assert elapsed() < (PATIENCE if store.ends_with_holder else ttl + store.lateness)
            assert held.fencing_token() > token
        with rival.semaphore(f"{name}-pool", 2, timeout=PATIENCE) as held:
            assert held.slot == 2
    # The id was taken before the slot, so it has run out too.
    with rival.instance_id(f"{name}-service", 1) as held:
        assert held.slot == 1


@pytest.mark.stores(networked=True)
def test_frozen_holder_gives_way_in_time_and_sees_its_loss_as_it_wakes(store, name):
    def freeze(language):
        lock, ttl = f"{name}-{language}", store.short_ttl
        worker, rival = store.worker(language, ttl=ttl), store.connected(ttl=ttl)
        worker.call("acquire", lock)
        token = worker.call("fencing_token", lock)
        assert worker.call("lost", lock) is False
        worker.freeze()
        elapsed = stopwatch()
        with rival.lock(lock, timeout=ttl + PATIENCE) as successor:
            assert ttl / 2 < elapsed() < ttl + store.lateness
            # The question is already there when it wakes.
            worker.send("lost", lock)
            worker.thaw()
            assert worker.reply() is True
            with pytest.raises(WorkerError, match="LockLost"):
                worker.call("release", lock)
            assert successor.fencing_token() > token
            assert not worker.call("try_acquire", lock)

    in_parallel(freeze, LANGUAGES)


@pytest.mark.stores(networked=False)
def test_frozen_holder_keeps_a_lock_that_cannot_expire(store, name):
    worker = store.worker(ttl=1)
    worker.call("acquire", name)
    worker.freeze()
    with pytest.raises(TimeoutError):
        store.connect().lock(name, timeout=2).acquire()
    worker.thaw()
    assert worker.call("lost", name) is False
    worker.call("release", name)


def test_normal_exit_releases_what_is_held(store, name):
    rival = store.connect()

    def leave(language):
        worker, lock = store.worker(language), f"{name}-{language}"
        worker.call("acquire", lock)
        assert_taken(rival, lock)
        assert worker.finish() == 0
        assert_free(rival, lock)

    in_parallel(leave, LANGUAGES)


@pytest.mark.stores(networked=True)
def test_exit_does_not_hang_on_a_silent_store(store, name):
    def leave(language):
        route = store.proxied()
        worker = route.worker(language)
        worker.call("acquire", f"{name}-{language}")
        route.proxy.freeze()
        elapsed = stopwatch()
        assert worker.finish() == 0
        assert elapsed() < 3.5

    in_parallel(leave, LANGUAGES)


def test_forked_child_holds_nothing_can_lock_at_once_and_leaves_its_parent_alone(store, name):
    program = """
        import contextlib, os, sys
        import crosslock

        name, url = sys.argv[1], os.environ["CROSSLOCK_URL"]
        client = crosslock.connect(url)
        held, untouched = client.lock(name).acquire(), client.lock(f"{name}-2").acquire()
        with client.lock(f"{name}-free") as earlier:
            token = earlier.fencing_token()

        child = os.fork()
        if child == 0:
            assert held.lost
            for each in (client, crosslock.connect(url), crosslock):
                assert each.lock(name).try_acquire() is None
                with each.lock(f"{name}-free", timeout=0) as own:
                    assert own.fencing_token() > token
            with contextlib.suppress(crosslock.LockLost):
                held.release()
            client.close()
            sys.exit(0)

        assert os.waitpid(child, 0)[1] == 0
        for each in (held, untouched):
            each.fencing_token()
            assert crosslock.lock(each.name).try_acquire() is None
            each.release()
            crosslock.lock(each.name, timeout=0).acquire().release()
        print("done")
    """
    assert run_python(program, store.url(), name) == "done\n"


def test_forked_child_keeps_its_own_sockets_and_none_to_the_store(store, name):
    program = """
        import contextlib, os, socket, sys
        from socket import AF_INET, SOCK_STREAM
        import crosslock

        def address_of(number):
            with contextlib.suppress(OSError), socket.fromfd(number, AF_INET, SOCK_STREAM) as it:
                return it.getsockname()

        clients = [crosslock.connect(os.environ["CROSSLOCK_URL"]) for _ in range(int(sys.argv[2]))]
        holds = [client.lock(f"{sys.argv[1]}-{number}").acquire() for number, client in enumerate(clients)]
        own = socket.create_server(("127.0.0.1", 0))
        if os.fork() == 0:
            print([address == own.getsockname() for address in map(address_of, range(3, 1024)) if address])
            sys.exit()
        os.wait()
        for held in holds:
            held.fencing_token()
            held.release()
    """
    # On one store, enough sockets that the list of them takes several reads.
    assert run_python(program, store.url(), name, 30 if store.name.startswith("redis") else 1) == "[True]\n"


@pytest.mark.stores(ends_with_holder=True)
def test_forked_child_does_not_keep_the_lock_of_a_killed_parent(store, name):
    program = """
        import os, signal, sys
        import crosslock

        reading, writing = os.pipe()
        if os.fork() == 0:
            crosslock.lock(sys.argv[1], ttl=600).acquire()
            if os.fork() == 0:
                os.close(writing)
                os.read(reading, 1)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
        crosslock.lock(sys.argv[1], timeout=float(sys.argv[2])).acquire()
    """
    run_python(program, store.url(), name, PATIENCE)


def test_locking_leaves_the_state_of_the_process_as_it_was(store, name):
    program = """
        import asyncio, ctypes, logging, os, resource, signal, sys

        def state():
            status = dict(line.split(":", 1) for line in open("/proc/self/status"))
            # The C library claims the signals past 31 for its threads.
            signals = [int(status[set], 16) % 2**31 for set in ("SigBlk", "SigIgn", "SigCgt")]
            variables = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
            environment = []
            while variables[len(environment)]:
                environment.append(variables[len(environment)])
            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            logs = logging.root.level, list(logging.root.handlers)
            return signals, status["Umask"], os.getcwd(), environment, limits, logs

        before = state()
        import crosslock
        client = crosslock.connect(os.environ["CROSSLOCK_URL"])
        assert len(os.listdir("/proc/self/task")) == 1, "a thread before the first lock"
        with client.lock(sys.argv[1]) as held:
            held.fencing_token()
            assert state() == before
            inherited = os.popen("ls /proc/self/fd").read().split()
            assert inherited == ["0", "1", "2", "3"], inherited
        print("done")
    """
    assert run_python(program, store.url(), name) == "done\n"
