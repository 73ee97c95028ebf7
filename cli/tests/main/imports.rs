//! Files that overlap what a store holds.
