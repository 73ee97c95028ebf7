//! An encrypted, ordered message link over UDP.
