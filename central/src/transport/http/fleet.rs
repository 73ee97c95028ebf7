//! Routes for the fleet of gateways: its status, and the orders that change a gateway's policies or module.
//!
//! A policy says how one stream is compressed. A module is the WebAssembly code that does it. An order is
//! stored and answered at once, and the gateway carries it out when it is next online.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use weir_service::now;

use super::AppState;
use super::reply::{HttpError, JsonBody, Reply};
use crate::api::{DeployRequest, Fleet, Ordered, Uploaded};
use crate::database::Transaction;
use crate::features::fleet::{self, PreparedModule};
use crate::repository;
use crate::runtime::run_blocking;
use crate::runtime::writer::Writer;

pub async fn status(State(app): AppState) -> Reply<Json<Fleet>> {
    Ok(Json(app.readers.read(|store| fleet::status(store, now())).await?))
}

/// Returns the text of the policy that a gateway has said it runs for a stream.
pub async fn running_policy(
    State(app): AppState,
    Path((gateway, stream)): Path<(String, String)>,
) -> Reply<String> {
    let read = app.readers.read(move |store| {
        repository::gateways::require(store, &gateway)?;
        repository::sources::of_gateway(store, &gateway)
    });
    let source = read.await?.into_iter().find(|source| source.stream == stream);
    source.and_then(|source| source.running_policy).ok_or_else(|| {
        HttpError::not_found(format!("the gateway has not told its policy for a stream {stream:?}"))
    })
}

pub async fn set_policy(
    State(app): AppState,
    Path((gateway, stream)): Path<(String, String)>,
    body: Bytes,
) -> Reply<Json<Ordered>> {
    let text = weir_cdm::settings::file_text(&body).map_err(|error| HttpError::bad_request(error.0))?;
    order(&app.writer, gateway, move |tx, gateway| fleet::set_policy(tx, gateway, &stream, Some(&text))).await
}

/// Returns a stream to the policy in its gateway's config file.
pub async fn unset_policy(
    State(app): AppState,
    Path((gateway, stream)): Path<(String, String)>,
) -> Reply<Json<Ordered>> {
    order(&app.writer, gateway, move |tx, gateway| fleet::set_policy(tx, gateway, &stream, None)).await
}

/// Stores a module, so that it can be deployed by its digest.
pub async fn upload_module(State(app): AppState, body: Bytes) -> Reply<Json<Uploaded>> {
    let module = run_blocking(move || PreparedModule::new(&body)).await?;
    Ok(Json(app.writer.write(move |tx| fleet::add_module(tx, &module)).await?))
}

pub async fn deploy(
    State(app): AppState,
    Path(gateway): Path<String>,
    body: JsonBody<DeployRequest>,
) -> Reply<Json<Ordered>> {
    order_deployment(&app.writer, gateway, None, body).await
}

pub async fn deploy_decoder(
    State(app): AppState,
    Path((gateway, decoder)): Path<(String, String)>,
    body: JsonBody<DeployRequest>,
) -> Reply<Json<Ordered>> {
    order_deployment(&app.writer, gateway, Some(decoder), body).await
}

async fn order_deployment(
    writer: &Writer,
    gateway: String,
    decoder: Option<String>,
    body: JsonBody<DeployRequest>,
) -> Reply<Json<Ordered>> {
    let request = body.parse()?;
    let digest = <[u8; 32] as hex::FromHex>::from_hex(&request.module)
        .map_err(|_| HttpError::bad_request("module must be 64 hexadecimal digits"))?;
    let signature = <[u8; 64] as hex::FromHex>::from_hex(&request.signature)
        .map_err(|_| HttpError::bad_request("signature must be 128 hexadecimal digits"))?;
    order(writer, gateway, move |tx, gateway| {
        fleet::deploy(tx, gateway, decoder.as_deref(), digest.into(), signature.into())
    })
    .await
}

/// Returns a gateway to the module that it ran before its last deployment.
pub async fn roll_back(State(app): AppState, Path(gateway): Path<String>) -> Reply<Json<Ordered>> {
    order(&app.writer, gateway, |tx, gateway| fleet::roll_back(tx, gateway, None)).await
}

pub async fn roll_back_decoder(
    State(app): AppState,
    Path((gateway, decoder)): Path<(String, String)>,
) -> Reply<Json<Ordered>> {
    order(&app.writer, gateway, move |tx, gateway| fleet::roll_back(tx, gateway, Some(&decoder))).await
}

/// Has the writer store an order with `store_order`, and send it to the gateway if that is online.
async fn order(
    writer: &Writer,
    gateway: String,
    store_order: impl FnOnce(&Transaction<'_>, &str) -> anyhow::Result<Ordered> + Send + 'static,
) -> Reply<Json<Ordered>> {
    Ok(Json(writer.run(move |hub| hub.order(&gateway, now(), |tx| store_order(tx, &gateway))).await?))
}
