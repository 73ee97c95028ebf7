//! Which stored readings a file that is imported would overlap.
