//! `relsync images`.

use std::process::ExitCode;

use relsync_payload::ImageUse;
use serde_json::json;

use crate::input::{
    PayloadArgs,
    site::{Expander, is_real_image},
};
use crate::output::{self, Format};
use crate::registry::RegistryArgs;

/// List the container images that a release needs, under any profile
///
/// It looks in pod specs, arguments, variables, ConfigMaps and custom resources. `images` in
/// release.yaml adds or excludes some.
#[derive(clap::Args)]
pub struct Args {
    /// Print each image with the objects that name it
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    payload: PayloadArgs,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut payload = args.payload.read(&args.registry).await?;
    if payload.needs_parameters() && !payload.lists_images() {
        for expanded in Expander::new(&args.payload.reading.limits)
            .examples(&payload)
            .await?
        {
            payload.add_images_of(&expanded, is_real_image);
        }
    }
    let images = payload.images();
    let Some(format) = args.output else {
        images
            .keys()
            .try_for_each(|image| output::line(output::one_line(image)))?;
        return Ok(ExitCode::SUCCESS);
    };
    let place = |ImageUse { id, origin }: &ImageUse| json!({"object": id.to_string(), "file": origin.file, "line": origin.line});
    let listed = images.iter().map(
        |(image, uses)| json!({"image": image, "usedBy": Vec::from_iter(uses.iter().map(place))}),
    );
    output::document(&json!({"images": Vec::from_iter(listed)}), format)?;
    Ok(ExitCode::SUCCESS)
}
