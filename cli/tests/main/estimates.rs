//! The monthly figures that users are shown.
