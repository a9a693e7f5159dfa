//! Reads the hook annotations of relsync, Helm and Argo CD.

use crate::{
    Hook, HookEvent,
    annotations::names,
    did_you_mean,
    hook::{EVENTS, OWN, TOOLS},
    manifest::Manifest,
};

/// What a manifest's annotations make of it.
pub(super) enum Role {
    Object,
    Hook(Hook),
    /// A test, or a hook for an event that relsync does not have.
    NeverApplied,
}

/// The role of `manifest`. A mistake in another tool's annotation is only a warning, as it is there.
pub(super) fn role(manifest: &Manifest, warnings: &mut Vec<String>) -> Result<Role, String> {
    let found = TOOLS
        .iter()
        .find_map(|keys| Some((keys, manifest.annotation(keys.events)?)));
    let Some((keys, listed)) = found else {
        return match [OWN.weight, OWN.delete_policy]
            .into_iter()
            .find(|key| manifest.annotation(key).is_some())
        {
            Some(key) => Err(format!("{key} needs {}", OWN.events)),
            None => Ok(Role::Object),
        };
    };
    let (mut hook, mut faults, mut is_object) = (Hook::default(), Vec::new(), false);
    // Helm writes `pre-delete` and Argo CD `PreDelete`.
    let plain = |name: &str| name.to_ascii_lowercase().replace('-', "");
    for name in names(listed, ',') {
        match (
            &*plain(name),
            EVENTS.iter().find(|(known, _)| plain(known) == plain(name)),
        ) {
            (_, Some((_, event))) => drop(hook.events.insert(*event)),
            ("presync", _) => hook.events.extend([
                HookEvent::PreInstall,
                HookEvent::PreUpgrade,
                HookEvent::PreRollback,
            ]),
            ("postsync", _) => hook.events.extend([
                HookEvent::PostInstall,
                HookEvent::PostUpgrade,
                HookEvent::PostRollback,
            ]),
            // Both are applied together with the other objects.
            ("sync" | "crdinstall", _) => is_object = true,
            ("test" | "testsuccess" | "testfailure" | "skip", _) => {}
            _ => faults.push(format!(
                "{}: relsync runs no hook at {name:?}{}",
                keys.events,
                did_you_mean(name, EVENTS.map(|(name, _)| name))
            )),
        }
    }
    if let Some(weight) = manifest.annotation(keys.weight) {
        match weight.trim().parse() {
            Ok(weight) => hook.weight = weight,
            Err(_) => faults.push(format!("{} must be a whole number", keys.weight)),
        }
    }
    for name in names(
        manifest
            .annotation(keys.delete_policy)
            .unwrap_or("before-hook-creation"),
        ',',
    ) {
        match &*plain(name) {
            "beforehookcreation" => hook.delete_before_creation = true,
            "hooksucceeded" => hook.delete_if_succeeded = true,
            "hookfailed" => hook.delete_if_failed = true,
            _ => faults.push(format!(
                "{} takes before-hook-creation, hook-succeeded and hook-failed, not {name:?}",
                keys.delete_policy
            )),
        }
    }
    if keys.events == OWN.events && !faults.is_empty() {
        return Err(faults.join("; "));
    }
    warnings.extend(
        faults
            .iter()
            .map(|it| format!("{}: {}: {it}", manifest.origin, manifest.id)),
    );
    let directives = &manifest.directives;
    match hook.events.is_empty() {
        true if is_object => Ok(Role::Object),
        true => Ok(Role::NeverApplied),
        false if directives.delete || directives.versioned || directives.create_only => {
            Err("a hook cannot be relsync.dev/delete, versioned or create-only".into())
        }
        false => Ok(Role::Hook(hook)),
    }
}
