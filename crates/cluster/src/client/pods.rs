//! The subresources of Pods that return text.

use http::Method;

use super::{Call, Cluster};
use crate::{ApiError, ObjectRef};

const MAX_LOG_BYTES: usize = 2 << 20;

impl Cluster {
    /// The last `lines` of a container's log, or of its `previous` run's.
    pub async fn pod_log(
        &self,
        pod: &ObjectRef,
        container: &str,
        previous: bool,
        lines: usize,
    ) -> Result<String, ApiError> {
        let container: String =
            url::form_urlencoded::byte_serialize(container.as_bytes()).collect();
        self.text(format!("{}/log?container={container}&previous={previous}&tailLines={lines}&limitBytes={MAX_LOG_BYTES}", pod.path())).await
    }

    /// What a Pod serves at `path` on `port`, through the API server's proxy.
    pub async fn pod_proxy(
        &self,
        pod: &ObjectRef,
        port: u16,
        path: &str,
    ) -> Result<String, ApiError> {
        self.text(format!("{}:{port}/proxy/{path}", pod.path()))
            .await
    }

    async fn text(&self, path: String) -> Result<String, ApiError> {
        let body = self
            .call(Call {
                accept: "*/*",
                ..Call::new(Method::GET, path)
            })
            .await?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }
}
