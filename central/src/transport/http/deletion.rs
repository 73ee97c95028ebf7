//! The route that deletes readings, or says which would be deleted.

use axum::Json;
use axum::extract::State;
use weir_service::now;

use super::AppState;
use super::reply::{JsonBody, Reply};
use crate::api::{DeletionReport, DeletionRequest};
use crate::database::Store;
use crate::features::deletion::Deletion;

/// Each step is a job of its own, so the writer stores waiting frames in between. The work stops if the client goes.
pub async fn delete(State(app): AppState, body: JsonBody<DeletionRequest>) -> Reply<Json<DeletionReport>> {
    let request = body.parse()?;
    let is_confirmed = request.confirm;
    let mut deletion = app.readers.read(move |store| Deletion::new(store, &request)).await?;
    while !deletion.is_finished() {
        let step = move |store: &Store| deletion.step(store, now()).map(|()| deletion);
        deletion = if is_confirmed {
            app.writer.run(move |hub| step(hub.store())).await?
        } else {
            app.readers.read(step).await?
        };
    }
    Ok(Json(deletion.into_report()))
}
