//! Making clients, and finding the one that a call means.

use crosslock::Client;
use napi::bindgen_prelude::{External, FromNapiValue, Unknown};
use napi::{ValueType, sys};
use napi_derive::napi;

use crate::operation::Operation;
use crate::outcome::Outcome;

/// The first argument of every call on a store: a client's handle, or for the default store the value of
/// `process.env.CROSSLOCK_URL`. Workers and test runners have copies of the environment that Rust cannot see.
pub struct Store(pub crosslock::Result<Client>);

impl FromNapiValue for Store {
    unsafe fn from_napi_value(env: sys::napi_env, value: sys::napi_value) -> napi::Result<Self> {
        // SAFETY: the caller vouches for both pointers, and each conversion checks the value's type.
        unsafe {
            Ok(Store(match Unknown::from_napi_value(env, value)?.get_type()? {
                ValueType::External => Ok(Client::clone(<&External<Client>>::from_napi_value(env, value)?)),
                _ => {
                    let variable = Option::<String>::from_napi_value(env, value)?;
                    crosslock::internal::default_client_given(|| variable.map(Into::into))
                }
            }))
        }
    }
}

#[napi(catch_unwind)]
pub fn connect(url: String) -> Outcome<External<Client>> {
    Outcome(crosslock::connect(url).map(External::new))
}

#[napi(catch_unwind)]
pub fn configure(url: String) -> Outcome<External<Client>> {
    Outcome(crosslock::configure(url).map(External::new))
}

#[napi(catch_unwind)]
pub fn describe(store: Store) -> Outcome<String> {
    Outcome(store.0.map(|client| client.to_string()))
}

#[napi(catch_unwind)]
pub fn close(store: Store) -> Operation {
    Operation::start(async {
        store.0?.close().await;
        Ok(())
    })
}
