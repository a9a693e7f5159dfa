//! The OpenAPI documents of a real API server.

use anyhow::{Context, Result};
use relsync_lab::ControlPlane;
use relsync_lab::http::{Method, send};
use serde_json::{Map, Value};

pub struct OpenApi {
    /// The server's version, such as `1.34`.
    pub version: String,
    /// The schemas of all documents, by name.
    pub schemas: Map<String, Value>,
}

impl OpenApi {
    pub fn read(plane: &ControlPlane) -> Result<Self> {
        let get = |path: &str| -> Result<Value> {
            let response = send(plane.client().request(Method::GET, path));
            Ok(response
                .map_err(|error| anyhow::anyhow!("{path}: {error}"))?
                .json())
        };
        let (index, mut schemas) = (get("/openapi/v3")?, Map::new());
        for path in index["paths"]
            .as_object()
            .context("no OpenAPI paths")?
            .keys()
        {
            let document = get(&format!("/openapi/v3/{path}"))?;
            let found = document["components"]["schemas"].as_object();
            schemas.extend(found.cloned().unwrap_or_default());
        }
        let server = get("/version")?;
        let version = ["major", "minor"]
            .map(|key| server[key].as_str().unwrap_or_default())
            .join(".");
        Ok(Self { version, schemas })
    }

    /// The group, version and kind of each kind of object, with the name of its schema.
    pub fn kinds(&self) -> impl Iterator<Item = ([&str; 3], &str)> {
        let objects = self.schemas.iter().filter(|(_, schema)| {
            reference(&schema["properties"]["metadata"])
                .is_some_and(|it| it.ends_with(".ObjectMeta"))
        });
        objects.flat_map(|(name, schema)| {
            let kinds = schema["x-kubernetes-group-version-kind"].as_array();
            kinds.into_iter().flatten().map(move |kind| {
                let text = |key| kind[key].as_str().unwrap_or_default();
                (["group", "version", "kind"].map(text), name.as_str())
            })
        })
    }
}

/// The name of the schema that `schema` stands for.
pub fn reference(schema: &Value) -> Option<&str> {
    let target = schema["$ref"]
        .as_str()
        .or(schema["allOf"][0]["$ref"].as_str());
    target?.rsplit('/').next()
}
