//! Reading, changing and waiting for one object.

use std::fmt;
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::discovery::items;
use crate::http::{self, Method, RequestBuilder, Response};
use crate::{Client, TIMEOUT, within};

/// A handle on an object that may or may not exist.
#[derive(Clone)]
pub struct Object {
    pub(crate) client: Client,
    kind: String,
    pub(crate) name: String,
    timeout: Duration,
}

impl Object {
    pub(crate) fn new(client: Client, kind: &str, name: &str) -> Self {
        Self {
            client,
            kind: kind.to_owned(),
            name: name.to_owned(),
            timeout: TIMEOUT,
        }
    }

    /// The same handle, whose waits give up after `limit`.
    pub fn within(&self, limit: Duration) -> Self {
        Self {
            timeout: limit,
            ..self.clone()
        }
    }

    /// The same handle, writing as another field manager.
    pub fn as_manager(&self, manager: &str) -> Self {
        Self {
            client: self.client.as_manager(manager),
            ..self.clone()
        }
    }

    /// The object, if it exists.
    #[track_caller]
    pub fn get(&self) -> Option<Value> {
        match self.try_get() {
            Ok(object) => object,
            Err(error) => panic!("cannot read {self}: {error}"),
        }
    }

    pub(crate) fn try_get(&self) -> Result<Option<Value>, String> {
        // Discovery lags behind a CRD, so an unknown kind gets a few tries.
        for _ in 0..4 {
            if self.client.resource(&self.kind).is_some() {
                let answer = self.send(Method::GET, "", |request| request)?;
                if answer.status != 404 {
                    return Ok(Some(answer.success()?.json()));
                } else if !is_unserved(&answer) {
                    return Ok(None);
                }
            }
            sleep(Duration::from_millis(100));
        }
        Ok(None)
    }

    /// The object, which must exist.
    #[track_caller]
    pub fn read(&self) -> Value {
        match self.get() {
            Some(object) => object,
            None => panic!("{self} does not exist"),
        }
    }

    /// Whether it exists.
    #[track_caller]
    pub fn exists(&self) -> bool {
        self.get().is_some()
    }

    /// The value at a JSON pointer such as `/spec/replicas`, or null. The object must exist.
    #[track_caller]
    pub fn field(&self, pointer: &str) -> Value {
        self.read().pointer(pointer).cloned().unwrap_or_default()
    }

    /// Its UID.
    #[track_caller]
    pub fn uid(&self) -> String {
        self.field("/metadata/uid")
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// The status condition of this type, or null.
    #[track_caller]
    pub fn condition(&self, kind: &str) -> Value {
        condition(&self.read(), kind).clone()
    }

    /// Sends a JSON merge patch, or a JSON patch if `patch` is an array. Returns the result.
    #[track_caller]
    pub fn patch(&self, patch: Value) -> Value {
        self.patch_subresource("", patch)
    }

    /// Like [`patch`](Self::patch), on the status subresource: `patch` is what goes under `status`.
    #[track_caller]
    pub fn patch_status(&self, patch: Value) -> Value {
        self.patch_subresource("status", serde_json::json!({"status": patch}))
    }

    /// Like [`patch`](Self::patch), on a subresource such as `scale`.
    #[track_caller]
    pub fn patch_subresource(&self, subresource: &str, patch: Value) -> Value {
        let format = if patch.is_array() {
            "json-patch+json"
        } else {
            "merge-patch+json"
        };
        match self.try_patch(subresource, format, &patch) {
            Ok(object) => object,
            Err(error) => panic!("cannot patch {self}: {error}"),
        }
    }

    /// Sends a patch in any format, such as `merge-patch+json`, and returns the server's refusal.
    pub fn try_patch(
        &self,
        subresource: &str,
        format: &str,
        patch: &Value,
    ) -> Result<Value, String> {
        let force = format.starts_with("apply").then_some(("force", "true"));
        let answer = self.send(Method::PATCH, subresource, |request| {
            request
                .query(&[("fieldManager", self.client.manager.as_str())])
                .query(&[("fieldValidation", "Strict")])
                .query(force.as_slice())
                .header("content-type", format!("application/{format}"))
                .body(patch.to_string())
        });
        Ok(answer?.success()?.json())
    }

    /// Deletes the object, which must exist. Does not wait for finalizers.
    #[track_caller]
    pub fn delete(&self) {
        let background =
            |request: RequestBuilder| request.query(&[("propagationPolicy", "Background")]);
        if let Err(error) = self
            .send(Method::DELETE, "", background)
            .and_then(Response::success)
        {
            panic!("cannot delete {self}: {error}");
        }
    }

    /// Waits until the object exists and satisfies `test`, and returns it.
    #[track_caller]
    pub fn wait(&self, what: &str, mut test: impl FnMut(&Value) -> bool) -> Value {
        within(self.timeout, &format!("{self} {what}"), || {
            match self.try_get()? {
                Some(object) if test(&object) => Ok(object),
                Some(object) => Err(describe(object)),
                None => Err("no such object".to_owned()),
            }
        })
    }

    /// Waits until it exists.
    #[track_caller]
    pub fn wait_exists(&self) -> Value {
        self.wait("exists", |_| true)
    }

    /// Waits until the value at a JSON pointer is `expected`. Null stands for an absent field.
    #[track_caller]
    pub fn wait_for(&self, pointer: &str, expected: impl Into<Value>) -> Value {
        let expected = expected.into();
        self.wait(&format!("has {pointer} = {expected}"), |object| {
            object.pointer(pointer).unwrap_or(&Value::Null) == &expected
        })
    }

    /// Waits until a condition has this status, and returns the condition.
    #[track_caller]
    pub fn wait_condition(&self, kind: &str, status: &str) -> Value {
        let what = format!("has {kind}={status}");
        condition(
            &self.wait(&what, |it| condition(it, kind)["status"] == status),
            kind,
        )
        .clone()
    }

    /// Waits until it does not exist.
    #[track_caller]
    pub fn wait_gone(&self) {
        within(self.timeout, &format!("{self} is gone"), || {
            self.try_get()?
                .map_or(Ok(()), |object| Err(describe(object)))
        });
    }

    fn send(
        &self,
        method: Method,
        subresource: &str,
        complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, String> {
        let collection = self
            .client
            .await_resource(&self.kind)
            .path(&self.client.namespace);
        let path = format!("{collection}/{}/{subresource}", self.name);
        let answer = http::send(complete(
            self.client.request(method, path.trim_end_matches('/')),
        ))?;
        if is_unserved(&answer) {
            self.client.forget_resources();
        }
        Ok(answer)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// A 404 that names no object is about the kind or its version.
fn is_unserved(answer: &Response) -> bool {
    answer.status == 404 && answer.json()["details"]["name"].is_null()
}

pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let conditions = items(&object["status"]["conditions"]);
    conditions
        .iter()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// The object on one line, short enough for a failure message.
fn describe(mut object: Value) -> String {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    object.to_string().chars().take(6000).collect()
}
