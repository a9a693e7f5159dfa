//! End-to-end tests: the `relsync` binary on real servers, one module per area.
//!
//! They are one program so that they link once and share a control plane.

// A test's helpers may panic as freely as the test itself.
#![allow(clippy::unwrap_used)]

mod channels;
mod charts;
mod checks;
mod cli;
mod day_two;
mod fleet;
mod isolation;
mod lab;
mod openshift;
mod operator;
mod rollout;
mod sandbox;
mod signatures;
mod sources;
mod store;
mod updates;
mod web;
