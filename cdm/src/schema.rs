//! JSON Schemas for the types that serde writes as text, for central's OpenAPI document.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::decimal::Decimal;
use crate::policy::Tolerance;
use crate::units::{Budget, Span};

/// Implements `JsonSchema` with a schema that is written out wherever the type is used.
macro_rules! inline_schema {
    ($type:ty, $schema:expr) => {
        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                $schema(generator)
            }
        }
    };
}

inline_schema!(Decimal, text_or_number);
inline_schema!(Tolerance, text_or_number);
inline_schema!(Span, |_| text_such_as(&["5m"]));
inline_schema!(Budget, |_| text_such_as(&["500kB/day", "20MB/month from 15"]));

/// Returns the schema of a value that is written as text, and read from text or a number.
fn text_or_number(generator: &SchemaGenerator) -> Schema {
    if generator.contract().is_deserialize() {
        json_schema!({ "type": ["number", "string"] })
    } else {
        json_schema!({ "type": "string" })
    }
}

fn text_such_as(examples: &[&str]) -> Schema {
    json_schema!({ "type": "string", "examples": examples })
}
