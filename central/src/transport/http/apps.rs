//! The files of the dashboard and the playground.

use axum::extract::Path;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::Problem;
use super::routes::Reply;

/// Nothing inline and nothing from other hosts. The playground compiles WebAssembly.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) async fn dashboard(request: HeaderMap) -> Reply<Response> {
    serve("index.html", "no-cache", &request)
}

pub(super) async fn playground(request: HeaderMap) -> Reply<Response> {
    serve("playground.html", "no-cache", &request)
}

/// Each name holds a hash of its content.
pub(super) async fn asset(Path(name): Path<String>, request: HeaderMap) -> Reply<Response> {
    serve(&format!("assets/{name}"), "max-age=31536000, immutable", &request)
}

fn serve(path: &str, caching: &'static str, request: &HeaderMap) -> Reply<Response> {
    let asset = weir_dashboards::asset(path).ok_or_else(|| {
        Problem(
            StatusCode::NOT_FOUND,
            "there is no such file; reload the page if central was upgraded".into(),
        )
    })?;
    let headers = [
        (header::CONTENT_TYPE, asset.content_type),
        (header::CACHE_CONTROL, caching),
        (header::CONTENT_SECURITY_POLICY, SECURITY_POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::VARY, "accept-encoding"),
    ];
    Ok(if request.get(header::ACCEPT_ENCODING).is_some_and(takes_gzip) {
        (headers, [(header::CONTENT_ENCODING, "gzip")], asset.gzip).into_response()
    } else {
        (headers, asset.bytes).into_response()
    })
}

/// A coding with a weight counts as refused, which is always safe.
fn takes_gzip(codings: &HeaderValue) -> bool {
    codings.to_str().is_ok_and(|codings| codings.split(',').any(|coding| coding.trim() == "gzip"))
}
