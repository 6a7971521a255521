//! Holds that JavaScript has been given. Each stays in its thread's table until JavaScript forgets it.

use std::rc::Rc;

use crosslock::{Held, HeldAll};
use napi::bindgen_prelude::{BigInt, ToNapiValue};
use napi::sys;
use napi_derive::napi;

use crate::operation::Operation;
use crate::outcome::{Outcome, duration, milliseconds};
use crate::thread::{self, Id};

#[derive(Clone)]
pub enum Guard {
    One(Rc<Held>),
    All(Rc<HeldAll>),
    /// One name of a `lockAll`.
    Part(Rc<HeldAll>, Rc<str>),
}

impl Guard {
    pub fn find(id: Id) -> napi::Result<Guard> {
        thread::with(|owned| owned.guards.get(&id).cloned()).ok_or_else(thread::already_gone)
    }

    pub fn held(&self) -> napi::Result<&Held> {
        match self {
            Guard::One(held) => Some(&**held),
            Guard::Part(all, name) => all.get(name),
            Guard::All(_) => None,
        }
        .ok_or_else(|| napi::Error::from_reason("this needs the hold of a single lock"))
    }

    fn keep(self) -> Id {
        let id = thread::next_id();
        thread::with(|owned| owned.guards.insert(id, self));
        id
    }
}

/// Runs `$work` on a `Held` or a `HeldAll`, which have these methods in common.
macro_rules! on_guard {
    ($id:expr, |$hold:ident| $work:expr) => {
        Ok(match Guard::find($id)? {
            Guard::All($hold) => $work,
            guard => {
                let $hold = guard.held()?;
                $work
            }
        })
    };
}

/// A hold on its way to JavaScript, which gets `[id, ttlMs, slot]`.
pub struct Grant(Guard);

impl From<Held> for Grant {
    fn from(held: Held) -> Grant {
        Grant(Guard::One(Rc::new(held)))
    }
}

impl Grant {
    /// JavaScript gets `[id, [name, grant][]]`.
    pub fn all(all: HeldAll) -> (Id, Vec<(String, Grant)>) {
        let all = Rc::new(all);
        let part = |name: &str| (name.to_owned(), Grant(Guard::Part(all.clone(), name.into())));
        let parts = all.names().map(part).collect();
        (Guard::All(all).keep(), parts)
    }
}

impl ToNapiValue for Grant {
    unsafe fn to_napi_value(env: sys::napi_env, Grant(guard): Self) -> napi::Result<sys::napi_value> {
        let (ttl, slot) = guard.held().map(|held| (milliseconds(held.ttl()), held.slot()))?;
        // SAFETY: the caller vouches for `env`.
        unsafe { ToNapiValue::to_napi_value(env, (guard.keep(), ttl, slot)) }
    }
}

#[napi(catch_unwind)]
pub fn is_lost(id: i64) -> napi::Result<bool> {
    on_guard!(id, |hold| hold.is_lost())
}

#[napi(catch_unwind)]
pub fn check(id: i64) -> napi::Result<Outcome<()>> {
    on_guard!(id, |hold| Outcome(hold.check()))
}

#[napi(catch_unwind)]
pub fn set_max_hold(id: i64, limit_ms: f64) -> napi::Result<Outcome<()>> {
    on_guard!(id, |hold| Outcome(duration("maxHoldMs", limit_ms).and_then(|limit| hold.set_max_hold(limit))))
}

#[napi(catch_unwind)]
pub fn wait_lost(id: i64) -> napi::Result<Operation> {
    on_guard!(id, |hold| {
        let lost = hold.wait_lost();
        Operation::start(async { Ok(lost.await) })
    })
}

#[napi(catch_unwind)]
pub fn fencing_token(id: i64) -> napi::Result<Operation> {
    let token = Guard::find(id)?.held()?.fencing_token();
    Ok(Operation::start(async { token.await.map(BigInt::from) }))
}

#[napi(catch_unwind)]
pub fn release(id: i64) -> napi::Result<Operation> {
    on_guard!(id, |hold| Operation::start(hold.release()))
}

/// Drops a released hold, and throws its loss if it had one.
#[napi(catch_unwind)]
pub fn forget(id: i64) -> napi::Result<Outcome<()>> {
    let verdict = on_guard!(id, |hold| Outcome(if hold.is_lost() { hold.check() } else { Ok(()) }));
    drop(thread::with(|owned| owned.guards.remove(&id)));
    verdict
}
