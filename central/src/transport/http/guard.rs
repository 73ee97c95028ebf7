//! Authorisation: finds each request's role from its bearer token, and refuses requests that lack the
//! role for their route or that a browser sends on behalf of another site.

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Serialize;
use weir_mqtt::{Secret, SecretSource};

use super::reply::HttpError;
use crate::config::Config;

const MIN_TOKEN_BYTES: usize = 16;

/// What a client may do. Each role includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Anyone,
    Reader,
    Admin,
}

impl Role {
    /// Fails with 401 or 403 unless this role includes `needed`.
    pub fn require(self, needed: Self) -> Result<(), HttpError> {
        if self >= needed {
            Ok(())
        } else if self == Self::Anyone {
            Err(HttpError::new(
                StatusCode::UNAUTHORIZED,
                "a valid token is needed; send it as `Authorization: Bearer TOKEN`, or set WEIR_TOKEN for `weir`",
            ))
        } else {
            Err(HttpError::new(StatusCode::FORBIDDEN, "this needs the admin token"))
        }
    }
}

/// What the caller's token may do.
#[derive(Serialize, JsonSchema)]
pub struct Session {
    role: Role,
}

/// Tells a client which role its token gives it.
pub async fn session(Extension(role): Extension<Role>) -> Json<Session> {
    Json(Session { role })
}

/// The configured tokens. Without an admin token, every client is an admin.
#[derive(Clone)]
pub struct Guard {
    read: Option<Secret>,
    admin: Option<Secret>,
}

impl Guard {
    /// Reads the tokens from the files or variables that the config names.
    pub fn new(config: &Config) -> Result<Self> {
        let read = |source: &Option<SecretSource>| -> Result<_> {
            let token = source.as_ref().map(|source| source.read(&config.folder)).transpose()?;
            ensure!(
                token.as_ref().is_none_or(|token| token.expose().len() >= MIN_TOKEN_BYTES),
                "a token needs at least {MIN_TOKEN_BYTES} characters; `openssl rand -hex 32` makes one"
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
        let is_offered = |token: &Option<Secret>| match (token, offered) {
            (Some(token), Some((_, offered))) => token.matches(offered.trim()),
            _ => false,
        };
        if self.admin.is_none() || is_offered(&self.admin) {
            Role::Admin
        } else if is_offered(&self.read) {
            Role::Reader
        } else {
            Role::Anyone
        }
    }
}

/// Middleware that refuses cross-site requests and roles below `needed`, and passes the [`Role`] to the handler.
pub async fn authorise(
    State((guard, needed)): State<(Guard, Role)>,
    mut request: Request,
    next: Next,
) -> Response {
    let role = guard.role(request.headers());
    // An Origin header that names another site is always refused. Without an admin token, the Host header must
    // also name the loopback interface, or a foreign page could get in by pointing its own domain at this machine
    // (DNS rebinding). With one, such a page has no token to send, so any Host is allowed, as a proxy needs.
    let same_site = weir_service::origin::check(request.headers(), guard.admin.is_none())
        .map_err(|cause| HttpError::new(StatusCode::FORBIDDEN, cause));
    request.extensions_mut().insert(role);
    let mut response = match same_site.and_then(|()| role.require(needed)) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
