//! Leases, which their owner renews and which outlive the process.

use crosslock::Leases;
use napi::bindgen_prelude::External;
use napi_derive::napi;

use crate::client::Store;
use crate::operation::Operation;
use crate::outcome::{Outcome, duration, milliseconds};

/// Gives the `ttl` in force, and the handle.
#[napi(catch_unwind)]
pub fn leases(store: Store, owner: String, ttl_ms: f64) -> Outcome<(f64, External<Leases>)> {
    let leases = duration("ttlMs", ttl_ms).and_then(|ttl| store.0?.leases(&owner, ttl));
    Outcome(leases.map(|leases| (milliseconds(leases.ttl()), External::new(leases))))
}

#[napi(catch_unwind)]
pub fn acquire_lease(leases: &External<Leases>, name: String) -> Operation {
    Operation::start(leases.acquire(&name))
}

#[napi(catch_unwind)]
pub fn renew_lease(leases: &External<Leases>, name: String) -> Operation {
    Operation::start(leases.renew(&name))
}

#[napi(catch_unwind)]
pub fn claim_lease(leases: &External<Leases>, name: String) -> Operation {
    Operation::start(leases.claim(&name))
}

#[napi(catch_unwind)]
pub fn release_lease(leases: &External<Leases>, name: String) -> Operation {
    Operation::start(leases.release(&name))
}
