//! TLS and proxy rules for both registries and API servers.
//!
//! Users' certificates and proxy settings were made to work with Go programs such as kubectl and
//! crane. Where Rust's libraries are stricter or differ, this crate follows Go.

pub mod proxy;
pub mod tls;
