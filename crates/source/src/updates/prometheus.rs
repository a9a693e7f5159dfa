//! Instant queries against the Prometheus HTTP API.

use std::fmt;

use reqwest::header::HeaderValue;
use serde::Deserialize;
use url::Url;

use crate::Limits;
use crate::error::{ErrorKind, Result, excerpt};
use crate::http::{self, Http, Request};

/// A Prometheus server, or anything with its query API. Cheap to make, so make one per token.
#[derive(Clone)]
pub struct Prometheus {
    http: Http,
    endpoint: Url,
    token: Option<HeaderValue>,
}

#[derive(Deserialize)]
struct Reply {
    data: Option<Data>,
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Scalar((f64, String)),
}

#[derive(Deserialize)]
struct Series {
    value: (f64, String),
}

impl Prometheus {
    /// Contacts nothing. `url` is the server's base, without `/api/v1`.
    pub fn new(
        url: &str,
        bearer_token: Option<&str>,
        ca_pem: Option<&[u8]>,
        limits: Limits,
    ) -> Result<Self> {
        let mut endpoint = http::web_url(url, "Prometheus")?;
        endpoint.set_path(&format!(
            "{}/api/v1/query",
            endpoint.path().trim_end_matches('/')
        ));
        let token = bearer_token
            .map(|token| http::secret_header("Bearer", token))
            .transpose()?;
        Ok(Self {
            http: Http::new(ca_pem, None, limits)?,
            endpoint,
            token,
        })
    }

    /// The values of `promql` now: one for each series, or a scalar.
    async fn query(&self, promql: &str) -> Result<Vec<f64>> {
        // By GET, since an authorizing proxy takes a POST for a write.
        let mut url = self.endpoint.clone();
        url.query_pairs_mut().append_pair("query", promql);
        let mut request = Request::get(url);
        request.authorization = self
            .token
            .clone()
            .map(|token| (self.endpoint.origin(), token));
        let response = self.http.send(&mut request).await?;
        let (server, status) = (http::origin(&self.endpoint), response.status());
        let failed =
            |how: String| ErrorKind::Content.because(format!("Prometheus at {server} {how}"));
        if matches!(status.as_u16(), 401 | 403) {
            return Err(failed(format!("answered {status}; check its token")));
        }
        let body = self
            .http
            .read(response, self.http.limits.manifest(), "the query's result")
            .await?;
        let series = match serde_json::from_slice(&body) {
            Ok(Reply {
                error: Some(error), ..
            }) => return Err(failed(format!("refused the query: {}", excerpt(error)))),
            _ if !status.is_success() => {
                return Err(failed(format!("answered {status}; check its URL")));
            }
            Ok(Reply {
                data: Some(Data::Vector(series)),
                ..
            }) => series,
            Ok(Reply {
                data: Some(Data::Scalar(value)),
                ..
            }) => vec![Series { value }],
            _ => {
                return Err(failed(
                    "answered with neither an instant vector nor a scalar".into(),
                ));
            }
        };
        let values = series.into_iter().map(|series| series.value.1.parse());
        values
            .collect::<Result<_, _>>()
            .map_err(|_| failed("answered with a value that is no number".into()))
    }

    /// Evaluates a risk's rule, which must give exactly one sample: 1 if it applies, 0 if not.
    pub async fn matches(&self, promql: &str) -> Result<bool> {
        let got = match self.query(promql).await?.as_slice() {
            [0.0] => return Ok(false),
            [1.0] => return Ok(true),
            [value] => format!("the value {value}"),
            samples => format!("{} samples", samples.len()),
        };
        Err(ErrorKind::Content.because(format!(
            "the query gave {got}, where one sample of 0 or 1 is needed"
        )))
    }
}

impl fmt::Debug for Prometheus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Prometheus({})", http::origin(&self.endpoint))
    }
}
