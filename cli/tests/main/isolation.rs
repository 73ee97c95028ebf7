//! One client's or query's fault holds up no other.
