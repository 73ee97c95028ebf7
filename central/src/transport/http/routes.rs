//! The routes, and who may use each.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Extension, Json, Router};
use serde::de::DeserializeOwned;
use weir_cdm::control::MAX_MODULE_BYTES;
use weir_cdm::control::link::Condition;
use weir_service::now;

use super::guard::{Guard, Role, admit};
use super::{Problem, apps, catalogue, live, metrics, pages, standing, steering};
use crate::api::{Answered, DeployRequest, Fleet, Format, Ordered, QueryRequest, Uploaded};
use crate::hub::{self, Hub};
use crate::service::health::Trouble;
use crate::service::{Central, lock};

pub(super) type Shared = State<Arc<Central>>;
pub(super) type Reply<T> = Result<T, Problem>;

const LARGEST_TABLE: usize = 32 << 20;
/// Prometheus waits 10 s by default, and a status says more than its own time-out.
const METRICS_TIMEOUT: Duration = Duration::from_secs(9);
const CONDITIONS_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) fn all(central: Arc<Central>, guard: Guard) -> Router {
    let open = Router::new()
        .route("/", get(apps::dashboard))
        .route("/playground", get(apps::playground))
        .route("/assets/{name}", get(apps::asset))
        .route("/api/v1/session", get(session))
        .route("/api/v1/pages/{name}", get(pages::show))
        .route("/healthz", get(health))
        .route("/api/v1/openapi.json", get(openapi));
    let reading = Router::new()
        .route("/metrics", get(prometheus))
        .route("/api/v1/query", get(query_by_url).post(query_by_body))
        .route("/api/v1/status", get(status))
        .route("/api/v1/live", get(live::watch))
        .route("/api/v1/catalogue", get(catalogue::tables))
        .route("/api/v1/catalogue/{stream}", get(catalogue::devices))
        .route("/api/v1/pages", get(pages::list))
        .route("/api/v1/queries", get(standing::queries))
        .route("/api/v1/queries/{name}/results", get(standing::results))
        .route("/api/v1/controller", get(steering::controller))
        .route("/api/v1/alarms", get(steering::alarms))
        .route("/api/v1/gateways/{gateway}/decisions", get(steering::decisions))
        .route("/api/v1/follow", post(standing::follow))
        .route("/api/v1/gateways/{gateway}/policies/{stream}", get(policy));
    let changing = Router::new()
        .route("/api/v1/budget", put(steering::budget).delete(steering::budget))
        .route("/api/v1/gateways/{gateway}/budget", put(steering::budget).delete(steering::budget))
        .route("/api/v1/gateways/{gateway}/policies/{stream}/pin", put(steering::pin).delete(steering::pin))
        .route("/api/v1/gateways/{gateway}/policies/{stream}", put(set_policy).delete(unset_policy))
        .route("/api/v1/queries/{name}", put(standing::add_query).delete(standing::drop_query))
        .route("/api/v1/pages/{name}", put(pages::publish).delete(pages::withdraw))
        .route("/api/v1/webhooks", get(standing::webhooks))
        .route("/api/v1/webhooks/{name}", put(standing::add_webhook).delete(standing::drop_webhook))
        .route(
            "/api/v1/tables/{name}",
            put(standing::import_table)
                .delete(standing::drop_table)
                .layer(DefaultBodyLimit::max(LARGEST_TABLE)),
        )
        .route("/api/v1/modules", post(upload).layer(DefaultBodyLimit::max(MAX_MODULE_BYTES)))
        .route("/api/v1/gateways/{gateway}/deploy", post(deploy))
        .route("/api/v1/gateways/{gateway}/rollback", post(roll_back));
    let guarded = [(open, Role::Anyone), (reading, Role::Reader), (changing, Role::Admin)]
        .map(|(routes, role)| routes.route_layer(from_fn_with_state((guard.clone(), role), admit)));
    let unknown = || async {
        Problem(StatusCode::NOT_FOUND, "there is no such route; /api/v1/openapi.json lists them".into())
    };
    guarded
        .into_iter()
        .fold(Router::new(), Router::merge)
        .fallback(unknown)
        .layer(Extension(Arc::<live::Watchers>::default()))
        .layer(Extension(Arc::<pages::Answers>::default()))
        .with_state(central)
}

pub(super) fn bad_request(cause: impl Into<String>) -> Problem {
    Problem(StatusCode::BAD_REQUEST, cause.into())
}

/// Whatever the content type says, so that `curl -d` works.
pub(super) fn json<T: DeserializeOwned>(body: &[u8]) -> Reply<T> {
    serde_json::from_slice(body).map_err(|error| bad_request(format!("the request's JSON is wrong: {error}")))
}

async fn session(Extension(role): Extension<Role>) -> Json<serde_json::Value> {
    Json(serde_json::json!({ "role": role }))
}

async fn openapi() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], include_str!("../../../openapi.json"))
}

async fn health(State(central): Shared, Extension(role): Extension<Role>) -> (StatusCode, String) {
    let Some(Trouble { summary, cause }) = central.health.trouble() else {
        let conditions = match role {
            Role::Anyone => String::new(),
            _ => gateway_conditions(&central).await,
        };
        return (StatusCode::OK, format!("ok\n{conditions}"));
    };
    let text = match role {
        Role::Anyone => format!("central {summary}\n"),
        _ => format!("central {summary}: {cause}\n"),
    };
    (StatusCode::SERVICE_UNAVAILABLE, text)
}

/// Returns a line for each condition of a gateway, or nothing if the store does not answer at once.
async fn gateway_conditions(central: &Central) -> String {
    let read = central.readers.read(|store| hub::all_conditions(store, now()));
    let Ok(Ok(conditions)) = tokio::time::timeout(CONDITIONS_TIMEOUT, read).await else {
        return String::new();
    };
    let line = |(gateway, condition): &(String, Condition)| {
        format!("gateway {gateway}: {}\n", condition.to_string().replace(char::is_control, " "))
    };
    conditions.iter().map(line).collect()
}

async fn prometheus(State(central): Shared) -> Reply<Response> {
    let (counts, unsent) = (*lock(&central.counts), central.outbox.unsent());
    let read = central.readers.read(move |store| {
        let troubles = (store.conflicts()?.len(), store.alarms(true)?.len());
        Ok(metrics::text(counts, unsent, troubles, &hub::fleet(store, now())?))
    });
    let text = tokio::time::timeout(METRICS_TIMEOUT, read).await.map_err(|_| {
        Problem(StatusCode::SERVICE_UNAVAILABLE, format!("the store did not answer in {METRICS_TIMEOUT:?}"))
    })??;
    Ok(([(header::CONTENT_TYPE, weir_service::metrics::CONTENT_TYPE)], text).into_response())
}

pub(super) async fn status(State(central): Shared) -> Reply<Json<Fleet>> {
    Ok(Json(central.readers.read(|store| hub::fleet(store, now())).await?))
}

async fn query_by_url(
    State(central): Shared,
    request: Result<Query<QueryRequest>, axum::extract::rejection::QueryRejection>,
) -> Reply<Response> {
    let Query(request) = request.map_err(|rejection| bad_request(rejection.body_text()))?;
    if request.within.is_some() {
        return Err(bad_request("`within` spends uplink bytes, so it needs a POST"));
    }
    query(&central, request).await
}

async fn query_by_body(
    State(central): Shared,
    Extension(role): Extension<Role>,
    body: Bytes,
) -> Reply<Response> {
    let request: QueryRequest = json(&body)?;
    role.require(if request.within.is_some() { Role::Admin } else { Role::Reader })?;
    query(&central, request).await
}

async fn query(central: &Arc<Central>, request: QueryRequest) -> Reply<Response> {
    let (answer, drill_down) = match request.within {
        Some(within) => {
            central.drill_down(&request.sql, within).await.map(|(answer, report)| (answer, Some(report)))?
        }
        None => (central.queries.answer(&request.sql, |_| {}).await?, None),
    };
    Ok(match request.format {
        Format::Json => Json(Answered { answer: &answer, drill_down }).into_response(),
        Format::Csv => (
            [
                ("content-type", "text/csv; charset=utf-8"),
                ("weir-complete", if answer.complete { "true" } else { "false" }),
            ],
            answer.to_csv(),
        )
            .into_response(),
    })
}

async fn policy(State(central): Shared, Path((gateway, stream)): Path<(String, String)>) -> Reply<String> {
    let sources = central
        .readers
        .read(move |store| store.sources_of_gateway(&store.known_gateway(&gateway)?.id))
        .await?;
    let text =
        sources.into_iter().find(|source| source.stream == stream).and_then(|source| source.running_policy);
    text.ok_or_else(|| {
        Problem(StatusCode::NOT_FOUND, format!("the gateway has not told its policy for a stream {stream:?}"))
    })
}

async fn set_policy(
    State(central): Shared,
    Path((gateway, stream)): Path<(String, String)>,
    body: Bytes,
) -> Reply<Json<Ordered>> {
    let text = weir_cdm::settings::file_text(&body).map_err(|error| bad_request(error.0))?;
    Ok(Json(central.with_hub(move |hub| hub.set_policy(&gateway, &stream, Some(&text), now())).await?))
}

async fn unset_policy(
    State(central): Shared,
    Path((gateway, stream)): Path<(String, String)>,
) -> Reply<Json<Ordered>> {
    Ok(Json(central.with_hub(move |hub| hub.set_policy(&gateway, &stream, None, now())).await?))
}

async fn upload(State(central): Shared, body: Bytes) -> Reply<Json<Uploaded>> {
    let module = tokio::task::block_in_place(|| Hub::prepare_module(&body))?;
    Ok(Json(central.with_hub(move |hub| hub.add_module(module)).await?))
}

async fn deploy(State(central): Shared, Path(gateway): Path<String>, body: Bytes) -> Reply<Json<Ordered>> {
    let request: DeployRequest = json(&body)?;
    let digest = <[u8; 32] as hex::FromHex>::from_hex(&request.module)
        .map_err(|_| bad_request("module must be 64 hexadecimal digits"))?;
    let signature = <[u8; 64] as hex::FromHex>::from_hex(&request.signature)
        .map_err(|_| bad_request("signature must be 128 hexadecimal digits"))?;
    Ok(Json(central.with_hub(move |hub| hub.deploy(&gateway, digest.into(), signature.into(), now())).await?))
}

async fn roll_back(State(central): Shared, Path(gateway): Path<String>) -> Reply<Json<Ordered>> {
    Ok(Json(central.with_hub(move |hub| hub.roll_back(&gateway, now())).await?))
}
