//! Answering a registry's challenge: Basic, or a token from its token server.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use serde::Deserialize;
use tokio::time::Instant;
use url::Url;

use super::Credential;
use crate::error::{ErrorKind, Result};
use crate::http::{self, Http, Request};

pub(super) enum Challenge {
    Basic,
    Bearer {
        realm: Url,
        service: Option<String>,
        scope: Option<String>,
    },
}

/// An Authorization header that a registry should accept.
#[derive(Clone)]
pub(super) struct Grant {
    pub header: HeaderValue,
    expires: Option<Instant>,
}

#[derive(Deserialize)]
struct TokenReply {
    token: Option<String>,
    access_token: Option<String>,
    expires_in: Option<u32>,
}

impl Grant {
    pub fn is_fresh(&self) -> bool {
        self.expires.is_none_or(|expires| Instant::now() < expires)
    }
}

impl Challenge {
    /// Bearer if it is offered, else Basic.
    pub fn parse(headers: &HeaderMap) -> Option<Self> {
        let values = headers
            .get_all(WWW_AUTHENTICATE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let offered: Vec<_> = values
            .flat_map(|value| http_auth::ChallengeParser::new(value).map_while(Result::ok))
            .collect();
        let with_scheme = |scheme| {
            offered
                .iter()
                .find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme))
        };
        let bearer = with_scheme("Bearer").and_then(|bearer| {
            let param = |name| {
                bearer
                    .params
                    .iter()
                    .find(|(key, _)| key.eq_ignore_ascii_case(name))
                    .map(|(_, value)| value.to_unescaped())
            };
            Some(Self::Bearer {
                realm: param("realm")?.parse().ok()?,
                service: param("service"),
                scope: param("scope"),
            })
        });
        bearer.or_else(|| with_scheme("Basic").map(|_| Self::Basic))
    }

    /// `None` if there is nothing to answer with, or the token server refuses the login.
    pub async fn answer(
        &self,
        http: &Http,
        credential: Option<&Credential>,
        scope: &str,
    ) -> Result<Option<Grant>> {
        let basic = match credential {
            Some(Credential::RegistryToken(token)) => {
                let header = http::secret_header("Bearer", token)?;
                return Ok(Some(Grant {
                    header,
                    expires: None,
                }));
            }
            Some(Credential::Password { username, password }) => {
                let mut value =
                    HeaderValue::try_from(http_auth::basic::encode_credentials(username, password))
                        .map_err(|_| {
                            ErrorKind::Invalid.because("the password cannot be sent over HTTP")
                        })?;
                value.set_sensitive(true);
                Some(value)
            }
            _ => None,
        };
        let Self::Bearer {
            realm,
            service,
            scope: asked,
        } = self
        else {
            return Ok(basic.map(|header| Grant {
                header,
                expires: None,
            }));
        };
        // The challenge's scopes go first: a proxy may know the repository by another name, and
        // some token servers read only the first. Ours asks for a whole push at once.
        let mut scopes: Vec<_> = asked.iter().flat_map(|it| it.split_whitespace()).collect();
        if !scopes.contains(&scope) {
            scopes.push(scope);
        }
        let (mut realm, joined) = (realm.clone(), scopes.join(" "));
        let mut fields = Vec::from_iter(service.as_deref().map(|service| ("service", service)));
        let request = if let Some(Credential::IdentityToken(token)) = credential {
            fields.extend([
                ("scope", &*joined),
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "relsync"),
            ]);
            Request::form(realm, &fields)
        } else {
            let scopes = scopes.into_iter().map(|scope| ("scope", scope));
            realm.query_pairs_mut().extend_pairs(scopes.chain(fields));
            Request {
                authorization: basic.map(|basic| (realm.origin(), basic)),
                ..Request::get(realm)
            }
        };
        fetch_token(http, request).await
    }
}

async fn fetch_token(http: &Http, mut request: Request) -> Result<Option<Grant>> {
    let server = http::origin(&request.url);
    let failed =
        |how: String| ErrorKind::Retrieve.because(format!("the token server {server} {how}"));
    let asked = Instant::now();
    let response = http.send(&mut request).await?;
    match response.status().as_u16() {
        200 => {}
        400 | 401 | 403 => return Ok(None),
        _ => return Err(failed(format!("answered {}", response.status()))),
    }
    let body = http
        .read(response, http.limits.token(), "the token server's reply")
        .await?;
    let reply: TokenReply =
        serde_json::from_slice(&body).map_err(|_| failed("did not answer with JSON".into()))?;
    let token = [reply.token, reply.access_token]
        .into_iter()
        .flatten()
        .find(|token| !token.is_empty());
    let header = http::secret_header(
        "Bearer",
        &token.ok_or_else(|| failed("sent no token".into()))?,
    )?;
    // The token specification's default is 60 s. The margin covers the request that carries it.
    let lifetime = Duration::from_secs(reply.expires_in.unwrap_or(60).into());
    Ok(Some(Grant {
        header,
        expires: Some(asked + lifetime.mul_f32(0.8)),
    }))
}
