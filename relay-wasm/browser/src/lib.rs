//! The relay's face for browsers.
