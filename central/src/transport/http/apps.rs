//! Serves the static files of the two web apps, the dashboard and the playground.
//!
//! Central does not contain the files. The program that starts it passes in a function that finds them.

use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};

use super::reply::{HttpError, Reply};

/// Allows nothing inline and nothing from other hosts. The playground has to compile WebAssembly.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// One file of the web apps.
#[derive(Clone, Copy, Debug)]
pub struct WebFile {
    pub bytes: &'static [u8],
    /// The same bytes, compressed for `Content-Encoding: gzip`.
    pub gzip: &'static [u8],
    pub content_type: &'static str,
}

/// Returns the file at `index.html`, `playground.html` or `assets/NAME`, or `None` if there is none.
pub type WebApps = fn(path: &str) -> Option<WebFile>;

pub async fn dashboard(State(apps): State<WebApps>, request: HeaderMap) -> Reply<Response> {
    serve(apps("index.html"), "no-cache", &request)
}

pub async fn playground(State(apps): State<WebApps>, request: HeaderMap) -> Reply<Response> {
    serve(apps("playground.html"), "no-cache", &request)
}

/// Serves a script, style or image. Its name holds a hash of its content, so it may be cached for good.
pub async fn asset(
    State(apps): State<WebApps>,
    Path(name): Path<String>,
    request: HeaderMap,
) -> Reply<Response> {
    serve(apps(&format!("assets/{name}")), "max-age=31536000, immutable", &request)
}

fn serve(file: Option<WebFile>, caching: &'static str, request: &HeaderMap) -> Reply<Response> {
    let file = file.ok_or_else(|| {
        HttpError::not_found("there is no such file; reload the page if central was upgraded")
    })?;
    let headers = [
        (header::CONTENT_TYPE, file.content_type),
        (header::CACHE_CONTROL, caching),
        (header::CONTENT_SECURITY_POLICY, SECURITY_POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::VARY, "accept-encoding"),
    ];
    Ok(if request.get(header::ACCEPT_ENCODING).is_some_and(accepts_gzip) {
        (headers, [(header::CONTENT_ENCODING, "gzip")], file.gzip).into_response()
    } else {
        (headers, file.bytes).into_response()
    })
}

/// Returns whether `Accept-Encoding` lists gzip. With a weight (`gzip;q=0.5`) it counts as refused, which is always safe.
fn accepts_gzip(codings: &HeaderValue) -> bool {
    codings.to_str().is_ok_and(|codings| codings.split(',').any(|coding| coding.trim() == "gzip"))
}
