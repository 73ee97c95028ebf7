//! Authorisation: finds each request's role from its bearer token, and refuses requests that lack the
//! role for their route or that a browser sends on behalf of another site.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Serialize;

use super::reply::HttpError;
use crate::transport::tokens::{Guard, Role};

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

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// Middleware that refuses cross-site requests and roles below `needed`, and passes the [`Role`] to the handler.
pub async fn authorise(
    State((guard, needed)): State<(Guard, Role)>,
    mut request: Request,
    next: Next,
) -> Response {
    let role = guard.role(bearer_token(request.headers()));
    // An Origin header that names another site is always refused. Without an admin token, the Host header must
    // also name the loopback interface, or a foreign page could get in by pointing its own domain at this machine
    // (DNS rebinding). With one, such a page has no token to send, so any Host is allowed, as a proxy needs.
    let same_site = weir_service::origin::check(request.headers(), guard.is_open())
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
