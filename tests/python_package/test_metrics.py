"""Prometheus and OpenTelemetry. Both last for their process, so each test has one of its own."""

from support import run_python


def test_nothing_optional_is_imported_with_the_package():
    program = """
        import sys, crosslock
        with crosslock.lock("a"):
            print(sorted({"prometheus_client", "opentelemetry", "django", "celery"} & set(sys.modules)))
    """
    assert run_python(program, "memory://") == "[]\n"


def test_prometheus_counts_each_outcome_and_keeps_its_labels_bounded(open_store):
    route = open_store("redis").proxied()
    route.proxy.close()
    program = """
        import contextlib, sys, crosslock, crosslock.prometheus
        from crosslock import lock, testing
        from prometheus_client import REGISTRY

        def sample(metric, group="job", store="memory://", **labels):
            labels.update(store=store, group=group)
            return REGISTRY.get_sample_value(f"crosslock_{metric}", labels)

        held = lambda: REGISTRY.get_sample_value("crosslock_locks_held")
        earlier = lock("job:0").acquire()
        crosslock.prometheus.instrument()
        crosslock.prometheus.instrument(group=lambda name: name.partition(":")[0])
        with lock("job:1"):
            assert lock("job:1").try_acquire() is None
            assert held() == 2 and sample("hold_seconds_count", outcome="lost") == 0
        testing.lose("job:0")
        lock("other").acquire().release()
        assert held() == 0
        assert [sample("wait_seconds_count", outcome=each) for each in ("acquired", "timed_out")] == [1, 1]
        assert [sample("hold_seconds_count", outcome=each) for each in ("released", "lost")] == [1, 1]

        with contextlib.suppress(crosslock.StoreError):
            crosslock.connect(sys.argv[1]).lock("job:2").acquire()
        assert sample("store_errors_total", store=sys.argv[1].partition("?")[0]) == 1

        for number in range(500):
            lock(str(number)).acquire().release()
        (waits,) = [metric for metric in REGISTRY.collect() if metric.name == "crosslock_wait_seconds"]
        assert len({each.labels["group"] for each in waits.samples}) <= 101
        assert sample("wait_seconds_count", "other", "other", outcome="acquired") > 400
    """
    run_python(program, "memory://", route.url(connect_timeout=0.2))


def test_spans_for_waiting_and_holding_are_children_of_the_callers():
    program = """
        import asyncio, contextlib, crosslock, crosslock.opentelemetry
        from crosslock import lock, testing
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        crosslock.opentelemetry.instrument(provider)
        span = provider.get_tracer("test").start_as_current_span

        async def lose():
            async with lock("b"):
                testing.lose("b")

        with span("request"):
            with lock("a"), span("query"), contextlib.suppress(crosslock.LockTimeout):
                lock("a", timeout=0.05).acquire()
            with contextlib.suppress(crosslock.LockLost):
                asyncio.run(lose())
        spans = exporter.get_finished_spans()
        names = {each.context.span_id: each.name for each in spans}
        for each in spans[:-1]:
            attributes = [each.attributes.get(f"crosslock.{key}") for key in ("name", "outcome")]
            print(each.name, "in", names[each.parent.span_id], *attributes, each.status.is_ok)
        assert spans[1].end_time - spans[1].start_time >= 0.05e9
    """
    assert run_python(program, "memory://").splitlines() == [
        "crosslock.wait in request a acquired True",
        "crosslock.wait in query a not_acquired True",
        "query in crosslock.hold None None True",
        "crosslock.hold in request a released True",
        "crosslock.wait in request b acquired True",
        "crosslock.hold in request b lost False",
    ]
