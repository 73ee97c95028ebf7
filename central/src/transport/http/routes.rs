//! The table of the API's routes. Both the router and the OpenAPI document are built from it.
//!
//! To add a route, add a row under the role that a client needs for it, and run `make api`.

use std::sync::{Arc, LazyLock};

use axum::http::{Method, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use serde_json::{Map, Value};
use weir_cdm::control::MAX_MODULE_BYTES;

use super::apps::{self, WebApps};
use super::guard::{self, authorise};
use super::operation::Operation;
use super::reply::HttpError;
use super::route::Route;
use super::{
    Handles, alarms, audit, catalogue, continuous, controller, deletion, fleet, health, live, metrics,
    openapi, pages, query, results, sites, static_tables, webhooks,
};
use crate::api::{Answered, Fleet, PublishedResult};
use crate::transport::tokens::{Guard, Role};

const MAX_TABLE_BYTES: usize = 32 << 20;

static DOCUMENT: LazyLock<String> = LazyLock::new(|| openapi::document(&table()));

/// Returns the router for the API and the web apps.
pub fn all(handles: Handles, web_apps: WebApps, guard: Guard) -> Router {
    let handles = Arc::new(handles);
    let only_for = |role: Role| from_fn_with_state((guard.clone(), role), authorise);
    // The web apps' files are not part of the API, so they are not in the table.
    let mut router = Router::new()
        .route("/", get(apps::dashboard).with_state(web_apps))
        .route("/playground", get(apps::playground).with_state(web_apps))
        .route("/assets/{name}", get(apps::asset).with_state(web_apps))
        .route_layer(only_for(Role::Anyone));
    for (role, routes) in table() {
        let mut group = Router::new();
        for route in routes {
            group = group.route(route.path, route.handler);
        }
        if role == Role::Admin {
            group = group.route_layer(from_fn_with_state(handles.clone(), audit::record));
        }
        router = router.merge(group.route_layer(only_for(role)));
    }
    router
        .fallback(unknown_route)
        .layer(Extension(live::WatcherLimit::default()))
        .layer(Extension(results::FollowerLimit::default()))
        .layer(Extension(Arc::<pages::PageCache>::default()))
        .with_state(handles)
}

/// Returns every route of the API, grouped by the role that it needs.
fn table() -> [(Role, Vec<Route>); 3] {
    let admin_routes = [admin_routes(), alarm_routes(), site_routes()].into_iter().flatten().collect();
    [(Role::Anyone, public_routes()), (Role::Reader, reader_routes()), (Role::Admin, admin_routes)]
}

fn public_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/api/v1/session", guard::session, "What the caller's token may do"),
        Route::new(
            Method::GET,
            "/api/v1/pages/{name}",
            pages::show,
            "A published page's answer, up to 10 s old and without `missing`",
        )
        .with(|operation| operation.returns_json::<pages::PublicPage<'_>>()),
        Route::new(
            Method::GET,
            "/healthz",
            health::check,
            "200 while frames can be received and stored, and otherwise 503, with the cause for those \
             who may read. For them a 200 also lists the gateways' conditions",
        ),
        Route::new(Method::GET, "/api/v1/openapi.json", serve_document, "This document")
            .with(|operation| operation.returns_json::<Map<String, Value>>()),
    ]
}

fn reader_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/metrics", metrics::scrape, "Prometheus metrics")
            .with(|operation| operation.returns_text("text/plain")),
        Route::new(Method::GET, "/api/v1/query", query::from_url, "Answer SQL")
            .with(|operation| operation.refuses_parameter("within"))
            .with(returns_answer),
        Route::new(
            Method::POST,
            "/api/v1/query",
            query::from_body,
            "Answer SQL. With `within`, which needs the admin token, fetch raw readings first",
        )
        .with(returns_answer),
        Route::new(
            Method::GET,
            "/api/v1/status",
            fleet::status,
            "Every gateway's contact, backlog, versions and ledger",
        ),
        Route::new(
            Method::GET,
            "/api/v1/live",
            live::watch,
            "The status now, and at most once a second when it changes, for up to 100 clients",
        )
        .with(|operation| {
            operation.returns_events::<Fleet>("Each event's data is what /api/v1/status answers.")
        }),
        Route::new(Method::GET, "/api/v1/catalogue", catalogue::tables, "Every table and its columns"),
        Route::new(
            Method::GET,
            "/api/v1/catalogue/{stream}",
            catalogue::devices,
            "A stream's first 200 devices that match, and how many do",
        ),
        Route::new(
            Method::GET,
            "/api/v1/alarm-rules",
            alarms::rules,
            "The alarm rules, and where each is in force",
        ),
        Route::new(
            Method::GET,
            "/api/v1/assignments",
            sites::assignments,
            "The streams, policies and budgets that are given to targets",
        ),
        Route::new(Method::GET, "/api/v1/pages", pages::list, "List published pages"),
        Route::new(Method::GET, "/api/v1/queries", continuous::list, "List continuous queries"),
        Route::new(
            Method::GET,
            "/api/v1/queries/{name}/results",
            results::follow_registered,
            "Follow a continuous query, from its newest result or from after Last-Event-ID",
        )
        .with(|operation| operation.takes_integer_header("Last-Event-ID"))
        .with(returns_results),
        Route::new(
            Method::GET,
            "/api/v1/controller",
            controller::status,
            "The pool, the demands that conflict, and the latest decisions",
        ),
        Route::new(
            Method::GET,
            "/api/v1/alarms",
            alarms::status,
            "The alarms that are raised, and the latest hundred",
        ),
        Route::new(
            Method::GET,
            "/api/v1/gateways/{gateway}/decisions",
            controller::decisions,
            "The controller's decisions for a gateway, newest first",
        ),
        Route::new(
            Method::POST,
            "/api/v1/follow",
            results::follow_temporary,
            "Follow a query that lasts as long as the response. It may have no topic or webhook",
        )
        .with(returns_results),
        Route::new(
            Method::GET,
            "/api/v1/gateways/{gateway}/policies/{stream}",
            fleet::running_policy,
            "The policy that the gateway runs, in TOML",
        ),
    ]
}

fn admin_routes() -> Vec<Route> {
    vec![
        Route::new(Method::PUT, "/api/v1/budget", controller::set_budget, "Set the pool"),
        Route::new(Method::DELETE, "/api/v1/budget", controller::remove_budget, "Remove the pool"),
        Route::new(
            Method::PUT,
            "/api/v1/gateways/{gateway}/budget",
            controller::set_budget,
            "Give a gateway a budget of its own",
        ),
        Route::new(
            Method::DELETE,
            "/api/v1/gateways/{gateway}/budget",
            controller::remove_budget,
            "Remove a gateway's own budget",
        ),
        Route::new(
            Method::PUT,
            "/api/v1/gateways/{gateway}/policies/{stream}/pin",
            controller::pin,
            "Keep the controller from changing the policy",
        ),
        Route::new(
            Method::DELETE,
            "/api/v1/gateways/{gateway}/policies/{stream}/pin",
            controller::pin,
            "Let the controller change the policy again",
        ),
        Route::new(
            Method::PUT,
            "/api/v1/gateways/{gateway}/policies/{stream}",
            fleet::set_policy,
            "Order a policy, given in TOML",
        )
        .with(|operation| operation.takes_text()),
        Route::new(
            Method::DELETE,
            "/api/v1/gateways/{gateway}/policies/{stream}",
            fleet::unset_policy,
            "Order a return to the gateway's config file",
        ),
        Route::new(
            Method::PUT,
            "/api/v1/queries/{name}",
            continuous::add,
            "Register or replace a continuous query",
        ),
        Route::new(Method::DELETE, "/api/v1/queries/{name}", continuous::remove, "Drop a continuous query"),
        Route::new(
            Method::PUT,
            "/api/v1/pages/{name}",
            pages::publish,
            "Publish a query's answer to anyone, at /#/page?name=NAME. It may be 1 MiB",
        ),
        Route::new(Method::DELETE, "/api/v1/pages/{name}", pages::withdraw, "Withdraw a page"),
        Route::new(
            Method::PUT,
            "/api/v1/tables/{name}",
            static_tables::import,
            "Import or replace a static table",
        )
        .max_body_bytes(MAX_TABLE_BYTES),
        Route::new(Method::DELETE, "/api/v1/tables/{name}", static_tables::remove, "Drop a static table"),
        Route::new(
            Method::POST,
            "/api/v1/deletions",
            deletion::delete,
            "Delete a stream, a gateway's readings or a range of time. Without `confirm`, say what would go",
        ),
        Route::new(
            Method::POST,
            "/api/v1/modules",
            fleet::upload_module,
            "Upload a relay or a decoder, as a component or precompiled",
        )
        .with(|operation| operation.takes_bytes("application/wasm"))
        .max_body_bytes(MAX_MODULE_BYTES),
        Route::new(
            Method::POST,
            "/api/v1/gateways/{gateway}/deploy",
            fleet::deploy,
            "Order an uploaded module",
        ),
        Route::new(
            Method::POST,
            "/api/v1/gateways/{gateway}/rollback",
            fleet::roll_back,
            "Order the module before the last deployment",
        ),
        Route::new(
            Method::POST,
            "/api/v1/gateways/{gateway}/decoders/{decoder}/deploy",
            fleet::deploy_decoder,
            "Order an uploaded module as the decoder of this name",
        ),
        Route::new(
            Method::POST,
            "/api/v1/gateways/{gateway}/decoders/{decoder}/rollback",
            fleet::roll_back_decoder,
            "Order the decoder before its last deployment",
        ),
    ]
}

/// These need the admin token too.
fn alarm_routes() -> Vec<Route> {
    vec![
        Route::new(
            Method::PUT,
            "/api/v1/alarm-rules/{name}",
            alarms::add_rule,
            "Add or replace an alarm rule",
        ),
        Route::new(Method::DELETE, "/api/v1/alarm-rules/{name}", alarms::drop_rule, "Drop an alarm rule"),
        Route::new(
            Method::POST,
            "/api/v1/acknowledgements",
            alarms::acknowledge,
            "Acknowledge raised alarms, and return them",
        ),
        Route::new(
            Method::POST,
            "/api/v1/mutes",
            alarms::mute,
            "Keep alarms from their webhooks for a time, or end that",
        ),
        Route::new(Method::GET, "/api/v1/webhooks", webhooks::list, "List webhooks, without their URLs"),
        Route::new(Method::PUT, "/api/v1/webhooks/{name}", webhooks::add, "Register or replace a webhook"),
        Route::new(
            Method::DELETE,
            "/api/v1/webhooks/{name}",
            webhooks::remove,
            "Drop a webhook and the calls that wait for it",
        ),
        Route::new(
            Method::POST,
            "/api/v1/webhooks/{name}/test",
            webhooks::test,
            "Send a made-up alarm. The status is 502 if the webhook does not take it",
        ),
    ]
}

/// These need the admin token too.
fn site_routes() -> Vec<Route> {
    vec![
        Route::new(Method::POST, "/api/v1/invitations", sites::invite, "Invite boxes to enrol as gateways"),
        Route::new(
            Method::POST,
            "/api/v1/gateways/{gateway}/profile",
            sites::change_profile,
            "Change a gateway's labels and display names",
        ),
        Route::new(
            Method::DELETE,
            "/api/v1/gateways/{gateway}",
            sites::remove,
            "Revoke a gateway and take it off the lists. Its readings stay",
        ),
        Route::new(
            Method::POST,
            "/api/v1/assignments",
            sites::assign,
            "Give a stream, a policy or a budget to targets, or take it back. Returns the gateways that they select now",
        ),
        Route::new(
            Method::POST,
            "/api/v1/commands",
            sites::send_command,
            "Publish a message to the devices of some sites",
        ),
        Route::new(Method::GET, "/api/v1/commands", sites::commands, "The latest commands, newest first"),
        Route::new(
            Method::POST,
            "/api/v1/gateways/{gateway}/logs",
            sites::ask_for_logs,
            "Ask a gateway for its latest warnings",
        ),
        Route::new(
            Method::POST,
            "/api/v1/gateways/{gateway}/topics",
            sites::ask_for_topics,
            "Ask a gateway for the topics that no stream takes",
        ),
        Route::new(
            Method::GET,
            "/api/v1/requests/{number}",
            sites::request,
            "What has come of a command or a question",
        ),
        Route::new(Method::GET, "/api/v1/audit", audit::list, "The audit log, newest first"),
    ]
}

fn returns_answer(operation: &mut Operation<'_>) {
    operation.returns_json::<Answered<'_>>();
    operation.returns_text("text/csv");
}

fn returns_results(operation: &mut Operation<'_>) {
    operation
        .returns_events::<PublishedResult<'_>>("Each event's data is a Result, and its id is the result's.");
}

async fn serve_document() -> Response {
    ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str()).into_response()
}

async fn unknown_route() -> HttpError {
    HttpError::not_found("there is no such route; /api/v1/openapi.json lists them")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_openapi_document_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/openapi.json");
        if std::env::var_os("WEIR_WRITE_OPENAPI").is_some() {
            std::fs::write(path, &*DOCUMENT).unwrap();
        }
        let is_current = std::fs::read_to_string(path).unwrap() == *DOCUMENT;
        assert!(is_current, "central/openapi.json is stale; run `make api` and commit what it changes");
    }

    #[test]
    fn every_route_is_documented_with_its_success() {
        let document: Value = serde_json::from_str(&DOCUMENT).unwrap();
        for Route { method, path, .. } in table().into_iter().flat_map(|(_, routes)| routes) {
            let responses = &document["paths"][path][method.as_str().to_lowercase()]["responses"];
            assert!(
                responses["200"].is_object() || responses["204"].is_object(),
                "{method} {path} has no response; describe it with `Route::with`"
            );
        }
    }

    /// The generator tells two types of one name apart by a number, which depends on the routes' order.
    #[test]
    fn no_two_schemas_have_one_name() {
        let document: Value = serde_json::from_str(&DOCUMENT).unwrap();
        for name in document["components"]["schemas"].as_object().unwrap().keys() {
            assert!(!name.ends_with(char::is_numeric), "give {name} a name with `#[schemars(rename)]`");
        }
    }
}
