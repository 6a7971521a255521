//! Making clients, and finding the one that a call means.

use crosslock::Client;
use crosslock::internal::{Variables, connect_moving, default_client_given, swap_configured};
use napi::bindgen_prelude::{Either, External, FromNapiValue, Unknown};
use napi::{ValueType, sys};
use napi_derive::napi;

use crate::operation::Operation;
use crate::outcome::{Outcome, duration};

/// The first argument of every call on a store: a client's handle, or for the default store the
/// [`Environment`]. Workers and test runners have copies of the environment that Rust cannot see.
pub struct Store(pub crosslock::Result<Client>);

/// The value of `CROSSLOCK_URL`, alone or in a list with that of `CROSSLOCK_PREVIOUS_URL`.
pub type Environment = Option<Either<String, (Option<String>, String)>>;

pub fn variables(environment: Environment) -> Variables {
    let (url, previous) = match environment {
        None => (None, None),
        Some(Either::A(url)) => (Some(url), None),
        Some(Either::B((url, previous))) => (url, Some(previous)),
    };
    Variables { url: url.map(Into::into), previous: previous.map(Into::into) }
}

impl FromNapiValue for Store {
    unsafe fn from_napi_value(env: sys::napi_env, value: sys::napi_value) -> napi::Result<Self> {
        // SAFETY: the caller vouches for both pointers, and each conversion checks the value's type.
        unsafe {
            Ok(Store(match Unknown::from_napi_value(env, value)?.get_type()? {
                ValueType::External => Ok(Client::clone(<&External<Client>>::from_napi_value(env, value)?)),
                _ => {
                    let environment = Environment::from_napi_value(env, value)?;
                    default_client_given(|| variables(environment))
                }
            }))
        }
    }
}

#[napi(catch_unwind)]
pub fn connect(url: String, previous: Option<String>) -> Outcome<External<Client>> {
    Outcome(connect_moving(&url, previous.as_deref()).map(External::new))
}

#[napi(catch_unwind)]
pub fn configure(client: &External<Client>) {
    swap_configured(Some(Client::clone(client)));
}

#[napi(catch_unwind)]
pub fn describe(store: Store) -> Outcome<String> {
    Outcome(store.0.map(|client| client.to_string()))
}

#[napi(catch_unwind)]
pub fn close(store: Store, timeout_ms: f64) -> Operation {
    Operation::start(async move {
        store.0?.close_within(duration("timeoutMs", timeout_ms)?).await;
        Ok(())
    })
}
