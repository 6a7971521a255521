/** OpenTelemetry spans for waiting and holding, in one call. It needs the package `@opentelemetry/api`. */
import { context, type Span, SpanStatusCode, type TracerProvider, trace } from "@opentelemetry/api";
import { LockError, LockTimeout } from "./errors";
import { observer } from "./observer";

function end(span: Span, outcome: string, isError: boolean): void {
  span.setAttribute("crosslock.outcome", outcome);
  if (isError) span.setStatus({ code: SpanStatusCode.ERROR });
  span.end();
}

/**
 * Makes the spans `crosslock.wait` and `crosslock.hold` for each lock, as children of the caller's span.
 * Inside `withLock`, the span of its hold is the active one. A later call replaces the provider.
 */
export function instrument(provider: TracerProvider = trace.getTracerProvider()): void {
  const tracer = provider.getTracer("crosslock");
  observer.begin = (name, store) => {
    const [parent, attributes] = [context.active(), { "crosslock.name": name, "crosslock.store": store }];
    let span = tracer.startSpan("crosslock.wait", { attributes }, parent);
    return {
      waited(isHeld, error) {
        if (error instanceof LockError && !(error instanceof LockTimeout)) {
          span.recordException(error);
          end(span, "error", true);
        } else {
          end(
            span,
            isHeld
              ? "acquired"
              : error === undefined || error instanceof LockTimeout
                ? "not_acquired"
                : "cancelled",
            false,
          );
        }
        if (isHeld) span = tracer.startSpan("crosslock.hold", { attributes }, parent);
      },
      run: (work) => context.with(trace.setSpan(parent, span), work),
      released: (isLost) => end(span, isLost ? "lost" : "released", isLost),
    };
  };
}
