//! The types of PostgreSQL that the server knows: their names, their sizes and their arrays.

use pgwire::api::Type;

/// A type other than an array, with what `pg_type` says about it.
pub struct BaseType {
    pub kind: Type,
    /// The name that `format_type` gives.
    pub sql_name: &'static str,
    /// The size in bytes, or a negative number if it varies.
    pub length: i16,
    /// The letter of `typcategory`.
    pub category: &'static str,
    pub array: Option<Type>,
}

const fn base(
    kind: Type,
    sql_name: &'static str,
    length: i16,
    category: &'static str,
    array: Type,
) -> BaseType {
    BaseType { kind, sql_name, length, category, array: Some(array) }
}

pub static BASE_TYPES: [BaseType; 35] = [
    base(Type::BOOL, "boolean", 1, "B", Type::BOOL_ARRAY),
    base(Type::BYTEA, "bytea", -1, "U", Type::BYTEA_ARRAY),
    base(Type::CHAR, "\"char\"", 1, "Z", Type::CHAR_ARRAY),
    base(Type::NAME, "name", 64, "S", Type::NAME_ARRAY),
    base(Type::INT8, "bigint", 8, "N", Type::INT8_ARRAY),
    base(Type::INT2, "smallint", 2, "N", Type::INT2_ARRAY),
    base(Type::INT2_VECTOR, "int2vector", -1, "A", Type::INT2_VECTOR_ARRAY),
    base(Type::INT4, "integer", 4, "N", Type::INT4_ARRAY),
    base(Type::REGPROC, "regproc", 4, "N", Type::REGPROC_ARRAY),
    base(Type::TEXT, "text", -1, "S", Type::TEXT_ARRAY),
    base(Type::OID, "oid", 4, "N", Type::OID_ARRAY),
    base(Type::OID_VECTOR, "oidvector", -1, "A", Type::OID_VECTOR_ARRAY),
    base(Type::JSON, "json", -1, "U", Type::JSON_ARRAY),
    base(Type::FLOAT4, "real", 4, "N", Type::FLOAT4_ARRAY),
    base(Type::FLOAT8, "double precision", 8, "N", Type::FLOAT8_ARRAY),
    base(Type::BPCHAR, "character", -1, "S", Type::BPCHAR_ARRAY),
    base(Type::VARCHAR, "character varying", -1, "S", Type::VARCHAR_ARRAY),
    base(Type::DATE, "date", 4, "D", Type::DATE_ARRAY),
    base(Type::TIME, "time without time zone", 8, "D", Type::TIME_ARRAY),
    base(Type::TIMESTAMP, "timestamp without time zone", 8, "D", Type::TIMESTAMP_ARRAY),
    base(Type::TIMESTAMPTZ, "timestamp with time zone", 8, "D", Type::TIMESTAMPTZ_ARRAY),
    base(Type::INTERVAL, "interval", 16, "T", Type::INTERVAL_ARRAY),
    base(Type::TIMETZ, "time with time zone", 12, "D", Type::TIMETZ_ARRAY),
    base(Type::NUMERIC, "numeric", -1, "N", Type::NUMERIC_ARRAY),
    base(Type::REGCLASS, "regclass", 4, "N", Type::REGCLASS_ARRAY),
    base(Type::REGTYPE, "regtype", 4, "N", Type::REGTYPE_ARRAY),
    base(Type::RECORD, "record", -1, "P", Type::RECORD_ARRAY),
    base(Type::CSTRING, "cstring", -2, "P", Type::CSTRING_ARRAY),
    base(Type::UUID, "uuid", 16, "U", Type::UUID_ARRAY),
    base(Type::JSONB, "jsonb", -1, "U", Type::JSONB_ARRAY),
    base(Type::REGNAMESPACE, "regnamespace", 4, "N", Type::REGNAMESPACE_ARRAY),
    base(Type::REGROLE, "regrole", 4, "N", Type::REGROLE_ARRAY),
    BaseType { kind: Type::UNKNOWN, sql_name: "unknown", length: -2, category: "X", array: None },
    BaseType { kind: Type::ANYARRAY, sql_name: "anyarray", length: -1, category: "P", array: None },
    BaseType { kind: Type::VOID, sql_name: "void", length: 4, category: "P", array: None },
];

/// Returns the size of a type's values in bytes, or a negative number if it varies.
pub fn length(kind: &Type) -> i16 {
    BASE_TYPES.iter().find(|base| base.kind == *kind).map_or(-1, |base| base.length)
}

/// Returns the type of an array with these elements, if there is one.
pub fn array_of(element: &Type) -> Option<Type> {
    BASE_TYPES.iter().find(|base| base.kind == *element)?.array.clone()
}

/// Looks up a type by any of its spellings, such as `pg_catalog.int4[]` or `CHARACTER VARYING(20)`.
pub fn by_name(spelling: &str) -> Option<Type> {
    let spelling = spelling.trim().to_ascii_lowercase();
    let element = spelling.trim_end_matches("[]");
    let name = match element.split_once('(') {
        Some((before, rest)) => format!("{before}{}", rest.split_once(')')?.1),
        None => element.to_owned(),
    };
    let name = match name.trim_start_matches("pg_catalog.").trim_start_matches("information_schema.") {
        "int" | "cardinal_number" => "int4",
        "float" => "float8",
        "decimal" => "numeric",
        "char" => "bpchar",
        "sql_identifier" => "name",
        "character_data" | "yes_or_no" => "varchar",
        name => name.trim_matches('"'),
    };
    let kind = BASE_TYPES.iter().find_map(|base| {
        if base.sql_name == name || base.kind.name() == name {
            return Some(base.kind.clone());
        }
        base.array.clone().filter(|array| array.name() == name)
    })?;
    if element.len() < spelling.len() { array_of(&kind) } else { Some(kind) }
}
