//! Routes for alarms: those that are raised, the rules that admins add, acknowledgements and mutes.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use weir_service::now;

use super::AppState;
use super::reply::{JsonBody, Reply};
use crate::api::{AcknowledgeRequest, AlarmEvent, AlarmRule, AlarmRuleStatus, Alarms, MuteRequest};
use crate::features::alarms;

pub async fn status(State(app): AppState) -> Reply<Json<Alarms>> {
    Ok(Json(app.readers.read(|store| alarms::status(store, now())).await?))
}

pub async fn rules(State(app): AppState) -> Reply<Json<Vec<AlarmRuleStatus>>> {
    Ok(Json(app.readers.read(|store| alarms::rule_statuses(store)).await?))
}

pub async fn add_rule(
    State(app): AppState,
    Path(name): Path<String>,
    body: JsonBody<AlarmRule>,
) -> Reply<StatusCode> {
    let rule = body.parse()?;
    app.writer.change_fleet(move |tx| alarms::add_rule(tx, &name, rule)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn drop_rule(State(app): AppState, Path(name): Path<String>) -> Reply<StatusCode> {
    app.writer.change_fleet(move |tx| alarms::drop_rule(tx, &name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn acknowledge(
    State(app): AppState,
    body: JsonBody<AcknowledgeRequest>,
) -> Reply<Json<Vec<AlarmEvent>>> {
    let request = body.parse()?;
    Ok(Json(app.writer.write(move |tx| alarms::acknowledge(tx, &request, now())).await?))
}

pub async fn mute(State(app): AppState, body: JsonBody<MuteRequest>) -> Reply<StatusCode> {
    let request = body.parse()?;
    app.writer.write(move |tx| alarms::mute(tx, &request, now())).await?;
    Ok(StatusCode::NO_CONTENT)
}
