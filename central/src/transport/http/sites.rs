//! Routes for running sites: invitations, labels and names, assignments, commands, and questions to gateways.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use weir_service::now;

use super::reply::{HttpError, JsonBody, Reply};
use super::{AppState, Handles};
use crate::api::{
    AssignmentRequest, AssignmentStatus, CommandRequest, InvitationRequest, IssuedInvitation, ProfileChange,
    RequestStatus,
};
use crate::features::sites::{self, Question};

pub async fn invite(
    State(app): AppState,
    body: JsonBody<InvitationRequest>,
) -> Reply<Json<Vec<IssuedInvitation>>> {
    let (request, registrar) = (body.parse()?, app.registrar.clone());
    Ok(Json(app.writer.change_fleet(move |tx| registrar.invite(tx, &request, now())).await?))
}

pub async fn change_profile(
    State(app): AppState,
    Path(gateway): Path<String>,
    body: JsonBody<ProfileChange>,
) -> Reply<StatusCode> {
    let change = body.parse()?;
    app.writer.change_fleet(move |tx| sites::change_profile(tx, &gateway, &change)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn remove(State(app): AppState, Path(gateway): Path<String>) -> Reply<StatusCode> {
    app.writer.change_fleet(move |tx| sites::remove(tx, &gateway, now())).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn assignments(State(app): AppState) -> Reply<Json<Vec<AssignmentStatus>>> {
    Ok(Json(app.readers.read(|store| sites::assignments(store)).await?))
}

/// Returns the ids of the gateways that the targets select now.
pub async fn assign(State(app): AppState, body: JsonBody<AssignmentRequest>) -> Reply<Json<Vec<String>>> {
    let request = body.parse()?;
    Ok(Json(app.writer.change_fleet(move |tx| sites::assign(tx, &request)).await?))
}

pub async fn send_command(
    State(app): AppState,
    body: JsonBody<CommandRequest>,
) -> Reply<Json<Vec<RequestStatus>>> {
    let command = body.parse()?;
    let send =
        app.writer.run(move |hub| hub.order_each(now(), |tx| sites::send_command(tx, &command, now())));
    Ok(Json(send.await?))
}

pub async fn commands(State(app): AppState) -> Reply<Json<Vec<RequestStatus>>> {
    Ok(Json(app.readers.read(|store| sites::latest_commands(store, now())).await?))
}

pub async fn request(State(app): AppState, Path(number): Path<String>) -> Reply<Json<RequestStatus>> {
    let unknown = || HttpError::not_found(format!("there is no request {number:?}"));
    let id = number.parse().map_err(|_| unknown())?;
    app.readers.read(move |store| sites::find_request(store, id, now())).await?.map(Json).ok_or_else(unknown)
}

pub async fn ask_for_logs(State(app): AppState, Path(gateway): Path<String>) -> Reply<Json<RequestStatus>> {
    ask(&app, gateway, Question::Logs).await
}

pub async fn ask_for_topics(State(app): AppState, Path(gateway): Path<String>) -> Reply<Json<RequestStatus>> {
    ask(&app, gateway, Question::Topics).await
}

async fn ask(app: &Handles, gateway: String, question: Question) -> Reply<Json<RequestStatus>> {
    let ask =
        app.writer.run(move |hub| hub.order(&gateway, now(), |tx| sites::ask(tx, &gateway, question, now())));
    Ok(Json(ask.await?))
}
