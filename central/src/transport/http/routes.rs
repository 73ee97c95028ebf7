//! Every HTTP route, with its handler and the role that a client needs for it.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::header;
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::{get, post, put};
use axum::{Extension, Json, Router};
use weir_cdm::control::MAX_MODULE_BYTES;

use super::apps::{self, WebApps};
use super::guard::{Guard, Role, authorise};
use super::reply::HttpError;
use super::{
    Handles, catalogue, continuous, controller, fleet, health, live, metrics, pages, query, results,
    static_tables, webhooks,
};

const MAX_TABLE_BYTES: usize = 32 << 20;

type Routes = Router<Arc<Handles>>;

pub fn all(handles: Handles, web_apps: WebApps, guard: Guard) -> Router {
    let only_for =
        |role: Role, routes: Routes| routes.route_layer(from_fn_with_state((guard.clone(), role), authorise));
    Router::new()
        .merge(only_for(Role::Anyone, public_routes(web_apps)))
        .merge(only_for(Role::Reader, reader_routes()))
        .merge(only_for(Role::Admin, admin_routes()))
        .fallback(unknown_route)
        .layer(Extension(live::WatcherLimit::default()))
        .layer(Extension(results::FollowerLimit::default()))
        .layer(Extension(Arc::<pages::PageCache>::default()))
        .with_state(Arc::new(handles))
}

fn public_routes(web_apps: WebApps) -> Routes {
    Router::new()
        .route("/", get(apps::dashboard).with_state(web_apps))
        .route("/playground", get(apps::playground).with_state(web_apps))
        .route("/assets/{name}", get(apps::asset).with_state(web_apps))
        .route("/api/v1/session", get(session))
        .route("/api/v1/pages/{name}", get(pages::show))
        .route("/healthz", get(health::check))
        .route("/api/v1/openapi.json", get(openapi))
}

fn reader_routes() -> Routes {
    Router::new()
        .route("/metrics", get(metrics::scrape))
        .route("/api/v1/query", get(query::from_url).post(query::from_body))
        .route("/api/v1/status", get(fleet::status))
        .route("/api/v1/live", get(live::watch))
        .route("/api/v1/catalogue", get(catalogue::tables))
        .route("/api/v1/catalogue/{stream}", get(catalogue::devices))
        .route("/api/v1/pages", get(pages::list))
        .route("/api/v1/queries", get(continuous::list))
        .route("/api/v1/queries/{name}/results", get(results::follow_registered))
        .route("/api/v1/controller", get(controller::status))
        .route("/api/v1/alarms", get(controller::alarms))
        .route("/api/v1/gateways/{gateway}/decisions", get(controller::decisions))
        .route("/api/v1/follow", post(results::follow_temporary))
        .route("/api/v1/gateways/{gateway}/policies/{stream}", get(fleet::running_policy))
}

fn admin_routes() -> Routes {
    Router::new()
        .route("/api/v1/budget", put(controller::budget).delete(controller::budget))
        .route("/api/v1/gateways/{gateway}/budget", put(controller::budget).delete(controller::budget))
        .route(
            "/api/v1/gateways/{gateway}/policies/{stream}/pin",
            put(controller::pin).delete(controller::pin),
        )
        .route(
            "/api/v1/gateways/{gateway}/policies/{stream}",
            put(fleet::set_policy).delete(fleet::unset_policy),
        )
        .route("/api/v1/queries/{name}", put(continuous::add).delete(continuous::remove))
        .route("/api/v1/pages/{name}", put(pages::publish).delete(pages::withdraw))
        .route("/api/v1/webhooks", get(webhooks::list))
        .route("/api/v1/webhooks/{name}", put(webhooks::add).delete(webhooks::remove))
        .route(
            "/api/v1/tables/{name}",
            put(static_tables::import)
                .delete(static_tables::remove)
                .layer(DefaultBodyLimit::max(MAX_TABLE_BYTES)),
        )
        .route("/api/v1/modules", post(fleet::upload_module).layer(DefaultBodyLimit::max(MAX_MODULE_BYTES)))
        .route("/api/v1/gateways/{gateway}/deploy", post(fleet::deploy))
        .route("/api/v1/gateways/{gateway}/rollback", post(fleet::roll_back))
}

/// Tells a client which role its token gives it.
async fn session(Extension(role): Extension<Role>) -> Json<serde_json::Value> {
    Json(serde_json::json!({ "role": role }))
}

async fn openapi() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], include_str!("../../../openapi.json"))
}

async fn unknown_route() -> HttpError {
    HttpError::not_found("there is no such route; /api/v1/openapi.json lists them")
}
