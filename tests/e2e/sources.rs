//! Where releases come from: registries, image formats and mirrors.

mod air_gap;
mod images;
mod operator;
mod registries;
