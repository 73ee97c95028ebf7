//! The error for a request that the user has to correct.

/// The user's mistake, as opposed to a failure of central's. The text is shown to the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct BadRequest(pub String);

/// Returns from the function with a [`BadRequest`]. It takes the arguments of `format!`.
macro_rules! bad_request {
    ($($text:tt)*) => {
        return Err($crate::model::BadRequest(format!($($text)*)).into())
    };
}
pub(crate) use bad_request;
