//! How handlers read a JSON body, and how they fail: an error becomes a JSON body with a fitting HTTP status.

use std::marker::PhantomData;

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{FromRequest, Request};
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

/// A request's body that should be the JSON of a `T`, whatever its content type says, so that `curl -d` works.
///
/// The handler chooses when to parse it: after cheaper checks, or on a thread that may block.
pub struct JsonBody<T>(Bytes, PhantomData<T>);

impl<T: DeserializeOwned> JsonBody<T> {
    pub fn parse(&self) -> Reply<T> {
        parse_json(&self.0)
    }
}

impl<T, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = BytesRejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, BytesRejection> {
        Ok(Self(Bytes::from_request(request, state).await?, PhantomData))
    }
}

/// Parses JSON that a client has sent, and fails with 400 if it is wrong.
pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Reply<T> {
    serde_json::from_slice(body)
        .map_err(|error| HttpError::bad_request(format!("the request's JSON is wrong: {error}")))
}
