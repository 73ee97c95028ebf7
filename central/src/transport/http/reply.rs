//! How handlers fail: an error becomes a JSON body with a fitting HTTP status.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;

use crate::api::Failure;
use crate::database::FailureKind;
use crate::model::BadRequest;

/// What a handler returns.
pub type Reply<T> = Result<T, HttpError>;

/// A failed request, which is sent as `{"error": message}`.
pub struct HttpError {
    status: StatusCode,
    message: String,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

/// Chooses the status, and logs the error unless it is the client's mistake.
impl From<anyhow::Error> for HttpError {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<BadRequest>() {
            return Self::bad_request(format!("{error:#}"));
        }
        tracing::error!("a request failed: {error:#}");
        let status = match FailureKind::of(&error) {
            Some(FailureKind::Transient) => StatusCode::SERVICE_UNAVAILABLE,
            Some(FailureKind::BadData) => StatusCode::BAD_REQUEST,
            Some(FailureKind::Full) => StatusCode::INSUFFICIENT_STORAGE,
            Some(FailureKind::Unreadable) | None => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format!("{error:#}"))
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.status, Json(Failure { error: self.message })).into_response()
    }
}

/// Parses a request's body as JSON whatever its content type says, so that `curl -d` works.
pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Reply<T> {
    serde_json::from_slice(body)
        .map_err(|error| HttpError::bad_request(format!("the request's JSON is wrong: {error}")))
}
