//! `/healthz`: whether central is receiving and storing frames. Only a client with a token is told details.

use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use weir_service::now;

use super::AppState;
use crate::features::fleet;
use crate::runtime::health::Trouble;
use crate::runtime::readers::ReaderPool;
use crate::transport::tokens::Role;

/// A health check must be quick, so it leaves out the gateways' conditions rather than wait longer.
const CONDITIONS_TIMEOUT: Duration = Duration::from_millis(500);

pub async fn check(State(app): AppState, Extension(role): Extension<Role>) -> (StatusCode, String) {
    let shows_details = role != Role::Anyone;
    match app.health.trouble() {
        None if shows_details => (StatusCode::OK, format!("ok\n{}", gateway_conditions(&app.readers).await)),
        None => (StatusCode::OK, "ok\n".into()),
        Some(Trouble { summary, cause }) if shows_details => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("central {summary}: {cause}\n"))
        }
        Some(Trouble { summary, .. }) => (StatusCode::SERVICE_UNAVAILABLE, format!("central {summary}\n")),
    }
}

/// Returns a line for each condition (a lasting problem) of a gateway, or no text if the store is slow or fails.
async fn gateway_conditions(readers: &ReaderPool) -> String {
    let read = readers.read(|store| fleet::all_conditions(store, now()));
    let mut text = String::new();
    if let Ok(Ok(conditions)) = tokio::time::timeout(CONDITIONS_TIMEOUT, read).await {
        for (gateway, condition) in conditions {
            text += &format!("gateway {gateway}: {}\n", condition.to_string().replace(char::is_control, " "));
        }
    }
    text
}
