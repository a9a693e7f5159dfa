//! The release store, and what survives a restart.

mod compatibility;
mod damage;
mod offline;
mod placement;
mod recovery;
mod restarts;
