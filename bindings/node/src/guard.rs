//! Holds that JavaScript has been given. Each stays in its thread's table until JavaScript forgets it.

use std::rc::Rc;

use crosslock::internal::Guard;
use crosslock::{Held, HeldAll};
use napi::bindgen_prelude::{BigInt, ToNapiValue};
use napi::sys;
use napi_derive::napi;

use crate::operation::Operation;
use crate::outcome::{Outcome, duration, milliseconds};
use crate::thread::{self, Id};

pub fn find(id: Id) -> napi::Result<Rc<Guard>> {
    thread::with(|state| state.guards.get(&id).cloned()).ok_or_else(thread::already_gone)
}

fn insert(guard: Guard) -> Id {
    let id = thread::next_id();
    thread::with(|state| state.guards.insert(id, Rc::new(guard)));
    id
}

/// A hold on its way to JavaScript, which gets `[id, ttlMs, slot]`.
pub struct Grant(pub Guard);

impl From<Held> for Grant {
    fn from(held: Held) -> Grant {
        Grant(Guard::One(held))
    }
}

impl Grant {
    /// JavaScript gets `[id, [name, grant][]]`.
    pub fn all(all: HeldAll) -> (Id, Vec<(String, Grant)>) {
        let all = Guard::all(all);
        let member = |(name, _): (&str, _)| Some((name.to_owned(), Grant(all.member(name)?)));
        let members = all.holds().into_iter().filter_map(member).collect();
        (insert(all), members)
    }
}

impl ToNapiValue for Grant {
    unsafe fn to_napi_value(env: sys::napi_env, Grant(guard): Self) -> napi::Result<sys::napi_value> {
        let (ttl, slot) = (milliseconds(guard.held().ttl()), guard.held().slot());
        // SAFETY: the caller vouches for `env`.
        unsafe { ToNapiValue::to_napi_value(env, (insert(guard), ttl, slot)) }
    }
}

#[napi(catch_unwind)]
pub fn is_lost(id: i64) -> napi::Result<bool> {
    Ok(find(id)?.is_lost())
}

#[napi(catch_unwind)]
pub fn check(id: i64) -> napi::Result<Outcome<()>> {
    Ok(Outcome(find(id)?.check()))
}

#[napi(catch_unwind)]
pub fn set_max_hold(id: i64, limit_ms: f64) -> napi::Result<Outcome<()>> {
    find(id).map(|guard| Outcome(duration("maxHoldMs", limit_ms).and_then(|limit| guard.set_max_hold(limit))))
}

#[napi(catch_unwind)]
pub fn wait_lost(id: i64) -> napi::Result<Operation> {
    Ok(Operation::start(find(id)?.wait_lost()))
}

#[napi(catch_unwind)]
pub fn fencing_token(id: i64) -> napi::Result<Operation> {
    let token = find(id)?.held().fencing_token();
    Ok(Operation::start(async { token.await.map(BigInt::from) }))
}

/// If the work `has_succeeded`, `once` first writes its mark.
#[napi(catch_unwind)]
pub fn release(id: i64, has_succeeded: bool) -> napi::Result<Operation> {
    let guard = find(id)?;
    Ok(if has_succeeded { Operation::start(guard.finish()) } else { Operation::start(guard.release()) })
}

/// Drops a released hold, and throws its loss if it had one.
#[napi(catch_unwind)]
pub fn forget(id: i64) -> napi::Result<Outcome<()>> {
    let guard = thread::with(|state| state.guards.remove(&id)).ok_or_else(thread::already_gone)?;
    Ok(Outcome(if guard.is_lost() { guard.check() } else { Ok(()) }))
}
