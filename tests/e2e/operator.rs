//! The operator process: leader election, tenancy, monitoring and running as a Pod.

mod connections;
mod failover;
mod faults;
mod monitoring;
mod node;
mod own_admission;
mod request_counts;
mod tenancy;
mod unreadable;
