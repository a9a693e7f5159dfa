//! Where releases come from: registries, image formats and mirrors.

mod air_gap;
mod images;
mod mutual_tls;
mod operand_images;
mod operator;
mod registries;
