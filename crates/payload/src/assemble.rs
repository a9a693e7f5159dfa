//! Makes the files of a release image from an author's folder.

use semver::Version;

use crate::{
    Files, Limits, Payload, Pins, Problems, Release, Settings,
    layout::{self, Entry, IMAGE_REFERENCES, METADATA, RELEASE_FOLDER, Role},
    metadata::images_to_json,
    problems::printable,
    text::decode,
};

/// The contents of a release image.
pub struct Assembled {
    /// The files, by their paths in the image.
    pub files: Files,
    /// How many manifests they hold, for all profiles together. With parameters, the most of any example.
    pub objects: usize,
    /// What was skipped, and what looks odd.
    pub warnings: Vec<String>,
    /// The payload that the files hold.
    pub payload: Payload,
    /// The release under each profile, and for each example that was added.
    pub releases: Vec<Release>,
}

impl Assembled {
    /// Checks that `expanded`, which was made from this payload, loads under each of its profiles,
    /// and lists those of its images that are `wanted`.
    pub fn add_example(
        &mut self,
        expanded: &Payload,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<(), Problems> {
        render_each_profile(expanded, &mut self.releases, &mut self.warnings)?;
        self.objects = self.objects.max(expanded.manifests.len());
        self.payload.add_images_of(expanded, wanted);
        self.list_images();
        Ok(())
    }

    /// Records digests in `image-references`, from where rendering puts them into the objects.
    pub fn pin(&mut self, pins: Pins) {
        self.payload.listed_images.pins.extend(pins);
        self.list_images();
    }

    fn list_images(&mut self) {
        let payload = &self.payload;
        let text = images_to_json(
            payload.version(),
            &payload.listed_images,
            payload.images().into_keys().collect(),
        );
        self.files.insert(
            format!("{RELEASE_FOLDER}{IMAGE_REFERENCES}"),
            text.into_bytes(),
        );
    }
}

/// Lays `files` out as the release `version`, once it is sure to load under each of its profiles.
/// One that declares parameters is only parsed, and [`Assembled::add_example`] renders it.
///
/// Manifests keep their text, comments included, but become UTF-8 with Unix line ends, so that
/// checkouts on different systems give the same image.
pub fn assemble(files: Files, version: &Version, limits: &Limits) -> Result<Assembled, Problems> {
    let mut warnings = Vec::new();
    let mut image = Files::new();
    let version_text = version.to_string();
    for Entry { name, role, bytes } in layout::entries(files) {
        let path = match role {
            Role::Skipped(reason) => {
                warnings.push(printable(&format!("skipped {name}: {reason}")));
                continue;
            }
            Role::ChartArchive => {
                image.insert(format!("{RELEASE_FOLDER}{name}"), bytes);
                continue;
            }
            Role::Template => name,
            _ => format!("{RELEASE_FOLDER}{name}"),
        };
        // What cannot be decoded is kept for the parser, which reports it with the other faults.
        let text = decode(&bytes).map(|text| layout::fill_in_version(&text, &version_text));
        image.insert(path, text.map_or(bytes, String::into_bytes));
    }

    let mut payload = Payload::parse(image.clone(), Some(&version_text), limits)?;
    if payload.is_empty() {
        let mut problems = Problems::default();
        problems.general("there are no manifests: no .yaml, .yml or .json file holds an object");
        return Err(problems);
    }
    let mut releases = Vec::new();
    if !payload.needs_parameters() {
        render_each_profile(&payload, &mut releases, &mut warnings)?;
    }

    payload.metadata.version = version.clone();
    image.insert(
        format!("{RELEASE_FOLDER}{METADATA}"),
        payload.metadata.to_json().into_bytes(),
    );
    let mut assembled = Assembled {
        files: image,
        objects: payload.manifests.len(),
        warnings,
        payload,
        releases,
    };
    assembled.list_images();
    Ok(assembled)
}

fn render_each_profile(
    payload: &Payload,
    releases: &mut Vec<Release>,
    warnings: &mut Vec<String>,
) -> Result<(), Problems> {
    for profile in payload.profile_choices() {
        let settings = Settings {
            profile,
            image: Some(String::new()),
            ..Settings::default()
        };
        let rendered = payload.render(&settings, &|_, _| None)?;
        for warning in rendered.warnings {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        releases.push(rendered.release);
    }
    Ok(())
}
