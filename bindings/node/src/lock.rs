//! The ways to acquire.

use crosslock::internal::{Guard, LockOptions, check_lock};
use crosslock::{Lock, Result};
use napi_derive::napi;

use crate::client::Store;
use crate::guard::Grant;
use crate::operation::Operation;
use crate::outcome::{Outcome, duration};

#[napi]
pub const MAX_NAMES: u32 = crosslock::internal::MAX_NAMES as u32;

#[napi(catch_unwind)]
pub fn is_name(name: String) -> bool {
    crosslock::internal::check_name(&name).is_ok()
}

#[napi(object, object_to_js = false)]
pub struct Options {
    pub timeout_ms: Option<f64>,
    pub ttl_ms: Option<f64>,
    pub max_hold_ms: Option<f64>,
    pub metadata: Option<String>,
    pub shared: Option<bool>,
}

pub fn lock_options(options: Option<Options>) -> Result<LockOptions> {
    let Some(options) = options else { return Ok(LockOptions::default()) };
    let read = |what, milliseconds: Option<f64>| milliseconds.map(|value| duration(what, value)).transpose();
    Ok(LockOptions {
        timeout: read("timeoutMs", options.timeout_ms)?,
        ttl: read("ttlMs", options.ttl_ms)?,
        max_hold: read("maxHoldMs", options.max_hold_ms)?,
        metadata: options.metadata,
        is_shared: options.shared.unwrap_or(false),
    })
}

fn with_options<G: Send + 'static>(lock: Lock<G>, options: Option<Options>) -> Result<Lock<G>> {
    Ok(lock_options(options)?.apply(lock))
}

/// Lets middleware refuse bad options when it is set up, rather than at each request.
#[napi(catch_unwind)]
pub fn check_options(options: Options) -> Outcome<()> {
    let lock = with_options(crosslock::lock("any"), Some(options));
    Outcome(lock.and_then(|lock| check_lock(&lock)))
}

#[napi(catch_unwind)]
pub fn acquire(store: Store, name: String, options: Option<Options>) -> Operation {
    Operation::start(async { with_options(store.0?.lock(name), options)?.await.map(Grant::from) })
}

#[napi(catch_unwind)]
pub fn try_acquire(store: Store, name: String, options: Option<Options>) -> Operation {
    Operation::start(async {
        Ok(with_options(store.0?.lock(name), options)?.try_acquire().await?.map(Grant::from))
    })
}

#[napi(catch_unwind)]
pub fn lock_all(store: Store, names: Vec<String>, options: Option<Options>) -> Operation {
    Operation::start(async { with_options(store.0?.lock_all(names), options)?.await.map(Grant::all) })
}

#[napi(catch_unwind)]
pub fn semaphore(store: Store, name: String, limit: u32, options: Option<Options>) -> Operation {
    Operation::start(
        async move { with_options(store.0?.semaphore(name, limit), options)?.await.map(Grant::from) },
    )
}

#[napi(catch_unwind)]
pub fn instance_id(store: Store, service: String, limit: u32, options: Option<Options>) -> Operation {
    Operation::start(async move {
        with_options(store.0?.instance_id(service, limit), options)?.await.map(Grant::from)
    })
}

/// Gives null if the work is to be skipped.
#[napi(catch_unwind)]
pub fn once(store: Store, name: String, within_ms: f64, retry: bool, options: Options) -> Operation {
    Operation::start(async move {
        let once = store.0?.once(name, duration("withinMs", within_ms)?).retry(retry);
        Ok(lock_options(Some(options))?.begin_once(once)?.await?.map(|run| Grant(Guard::Once(run))))
    })
}

#[napi(catch_unwind)]
pub fn clear_once(store: Store, name: String) -> Operation {
    Operation::start(async move { store.0?.clear_once(&name).await })
}
