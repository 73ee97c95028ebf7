//! Who may make a request.

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use weir_mqtt::{Secret, SecretSource};

use super::Problem;
use crate::config::Config;

const SHORTEST_TOKEN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Anyone,
    Reader,
    Admin,
}

impl Role {
    pub(super) fn require(self, needed: Self) -> Result<(), Problem> {
        match self {
            _ if self >= needed => Ok(()),
            Self::Anyone => Err(Problem(StatusCode::UNAUTHORIZED, "a valid token is needed; send it as `Authorization: Bearer TOKEN`, or set WEIR_TOKEN for `weir`".into())),
            _ => Err(Problem(StatusCode::FORBIDDEN, "this needs the admin token".into())),
        }
    }
}

#[derive(Clone)]
pub struct Guard {
    read: Option<Secret>,
    admin: Option<Secret>,
}

impl Guard {
    pub fn new(config: &Config) -> Result<Self> {
        let read = |source: &Option<SecretSource>| -> Result<_> {
            let token = source.as_ref().map(|source| source.read(&config.folder)).transpose()?;
            ensure!(
                token.as_ref().is_none_or(|token| token.expose().len() >= SHORTEST_TOKEN),
                "a token needs at least {SHORTEST_TOKEN} characters; `openssl rand -hex 32` makes one"
            );
            Ok(token)
        };
        Ok(Self { read: read(&config.tokens.read)?, admin: read(&config.tokens.admin)? })
    }

    fn role(&self, headers: &HeaderMap) -> Role {
        let offered = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let fits = |token: &Option<Secret>| {
            token.as_ref().zip(offered).is_some_and(|(token, (_, offered))| token.matches(offered.trim()))
        };
        if self.admin.is_none() || fits(&self.admin) {
            Role::Admin
        } else if fits(&self.read) {
            Role::Reader
        } else {
            Role::Anyone
        }
    }
}

/// Refuses foreign pages and roles below `needed`, and tells the handler the caller's role.
pub async fn admit(
    State((guard, needed)): State<(Guard, Role)>,
    mut request: Request,
    next: Next,
) -> Response {
    let role = guard.role(request.headers());
    // With tokens the host may be any, as behind a proxy: a foreign page has no token to send.
    let foreign = weir_service::origin::check(request.headers(), guard.admin.is_none())
        .map_err(|cause| Problem(StatusCode::FORBIDDEN, cause));
    request.extensions_mut().insert(role);
    let mut response = match foreign.and_then(|()| role.require(needed)) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
