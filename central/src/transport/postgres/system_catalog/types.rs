//! How the values of each type are held in SQLite, and which type holds those of several.

use pgwire::api::Type;

pub use crate::transport::postgres::types::{BASE_TYPES, array_of, by_name};

/// How SQLite holds the values of a type.
#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    /// 0 or 1.
    Boolean,
    Integer,
    /// An OID that is shown as its object's name, such as a `regclass`.
    Reference,
    Float,
    /// A JSON array of this type.
    Array(Type),
    /// PostgreSQL's spelling of the value.
    Text,
}

pub fn storage(kind: &Type) -> Storage {
    match kind.name() {
        "bool" => Storage::Boolean,
        "int2" | "int4" | "int8" | "oid" => Storage::Integer,
        "regclass" | "regtype" | "regproc" | "regnamespace" | "regrole" => Storage::Reference,
        "float4" | "float8" | "numeric" => Storage::Float,
        "int2vector" => Storage::Array(Type::INT2),
        "oidvector" => Storage::Array(Type::OID),
        name if name.starts_with('_') => (BASE_TYPES.iter())
            .find(|base| base.array.as_ref() == Some(kind))
            .map_or(Storage::Text, |base| Storage::Array(base.kind.clone())),
        _ => Storage::Text,
    }
}

/// Returns the type that holds the values of all these, as for the branches of CASE.
pub fn common<'a>(kinds: impl IntoIterator<Item = &'a Type>) -> Type {
    const WIDENING: [&str; 10] =
        ["int2", "int4", "int8", "oid", "numeric", "float4", "float8", "char", "varchar", "text"];
    let rank = |kind: &Type| WIDENING.iter().position(|name| *name == kind.name());
    let known = kinds.into_iter().filter(|kind| **kind != Type::UNKNOWN);
    let widest = known.reduce(|first, second| match (rank(first), rank(second)) {
        (Some(low), Some(high)) if low < high => second,
        _ => first,
    });
    widest.cloned().unwrap_or(Type::TEXT)
}
