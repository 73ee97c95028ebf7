//! The wait for gateways to answer commands and questions.

use std::time::{Duration, Instant};

use anyhow::Result;
use ureq::http::Method;
use weir_central::api::{RequestState, RequestStatus};

use super::central::CentralClient;
use super::orders::pause_before_poll;

/// Updates the requests until none is pending, or `timeout` has passed.
pub fn await_requests(
    central: &CentralClient,
    requests: &mut [RequestStatus],
    timeout: Duration,
) -> Result<()> {
    let began = Instant::now();
    let is_pending = |request: &RequestStatus| request.state == RequestState::Pending;
    while requests.iter().any(is_pending) && began.elapsed() < timeout {
        pause_before_poll(began);
        for request in requests.iter_mut().filter(|request| is_pending(request)) {
            *request = central.json(Method::GET, &["requests", &request.number.to_string()], &[])?;
        }
    }
    Ok(())
}
