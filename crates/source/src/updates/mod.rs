//! Which updates exist, and whether their known risks apply.
//!
//! A server that cannot be reached gives [`ErrorKind::Retrieve`](crate::ErrorKind::Retrieve), and
//! one that answers with an error or with nonsense gives [`ErrorKind::Content`](crate::ErrorKind::Content).

mod cincinnati;
mod graph;
mod prometheus;
#[cfg(test)]
mod tests;

pub use cincinnati::Upstream;
pub use graph::{Graph, Release, Risk, Rule, Update};
pub use prometheus::Prometheus;
