//! The ways to acquire.

use crosslock::{Lock, Result};
use napi_derive::napi;

use crate::client::Store;
use crate::guard::Grant;
use crate::operation::Operation;
use crate::outcome::{Outcome, duration};

#[napi(object, object_to_js = false)]
pub struct Terms {
    pub timeout_ms: Option<f64>,
    pub ttl_ms: Option<f64>,
    pub max_hold_ms: Option<f64>,
    pub metadata: Option<String>,
}

fn on_terms<G: Send + 'static>(mut lock: Lock<G>, terms: Option<Terms>) -> Result<Lock<G>> {
    let Some(terms) = terms else { return Ok(lock) };
    if let Some(timeout) = terms.timeout_ms {
        lock = lock.timeout(duration("timeoutMs", timeout)?);
    }
    if let Some(ttl) = terms.ttl_ms {
        lock = lock.ttl(duration("ttlMs", ttl)?);
    }
    if let Some(max_hold) = terms.max_hold_ms {
        lock = lock.max_hold(duration("maxHoldMs", max_hold)?);
    }
    if let Some(metadata) = terms.metadata {
        lock = lock.metadata(metadata);
    }
    Ok(lock)
}

/// Lets middleware refuse bad options when it is set up, rather than at each request.
#[napi(catch_unwind)]
pub fn check_terms(terms: Terms) -> Outcome<()> {
    let lock = on_terms(crosslock::lock("any"), Some(terms));
    Outcome(lock.and_then(|lock| crosslock::internal::check_lock(&lock)))
}

#[napi(catch_unwind)]
pub fn acquire(store: Store, name: String, terms: Option<Terms>) -> Operation {
    Operation::start(async { on_terms(store.0?.lock(name), terms)?.await.map(Grant::from) })
}

#[napi(catch_unwind)]
pub fn try_acquire(store: Store, name: String, terms: Option<Terms>) -> Operation {
    Operation::start(async {
        Ok(on_terms(store.0?.lock(name), terms)?.try_acquire().await?.map(Grant::from))
    })
}

#[napi(catch_unwind)]
pub fn lock_all(store: Store, names: Vec<String>, terms: Option<Terms>) -> Operation {
    Operation::start(async { on_terms(store.0?.lock_all(names), terms)?.await.map(Grant::all) })
}

#[napi(catch_unwind)]
pub fn semaphore(store: Store, name: String, limit: u32, terms: Option<Terms>) -> Operation {
    Operation::start(async move { on_terms(store.0?.semaphore(name, limit), terms)?.await.map(Grant::from) })
}

#[napi(catch_unwind)]
pub fn instance_id(store: Store, service: String, limit: u32, terms: Option<Terms>) -> Operation {
    Operation::start(
        async move { on_terms(store.0?.instance_id(service, limit), terms)?.await.map(Grant::from) },
    )
}
