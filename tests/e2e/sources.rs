//! Where releases come from: registries, image formats and mirrors.

mod air_gap;
mod images;
mod mutual_tls;
mod operator;
mod registries;
