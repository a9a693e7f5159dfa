//! The command line.

mod asking_again;
mod authoring;
mod cluster;
mod getting_started;
pub mod install;
mod kubeconfig;
mod lint;
mod manifest_syntax;
mod update;
