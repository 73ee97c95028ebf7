//! Generates the OpenAPI document from the table of routes and the Rust types of their bodies.
//!
//! `central/openapi.json` is a copy for readers, and the source of the web apps' TypeScript types. A test
//! in `routes` fails when that copy is stale, and `make api` writes it again.

use serde_json::{Value, json};

use super::operation::{Operation, Schemas};
use super::route::Route;
use crate::api::Failure;
use crate::transport::tokens::Role;

const FAILURE_STATUSES: &str = "400 for a mistake in the request, 401 or 403 for want of a token or from a \
    foreign page, 503 if the store is busy or out of reach and the request may be repeated, 507 if the store is \
    full, and 500 for any other failure of central's.";

/// Returns the document as indented JSON. Each group of routes comes with the role that it needs.
pub fn document(groups: &[(Role, Vec<Route>)]) -> String {
    let mut schemas = Schemas::new();
    let mut paths = json!({});
    for (role, routes) in groups {
        for route in routes {
            let path = &mut paths[route.path];
            path[route.method.as_str().to_lowercase()] = operation(route, *role, &mut schemas);
            let parameters = path_parameters(route.path);
            if !parameters.is_empty() {
                path["parameters"] = parameters.into();
            }
        }
    }
    let failure = json!({
        "description": FAILURE_STATUSES,
        "content": { "application/json": { "schema": schemas.response::<Failure>() } },
    });
    let document = json!({
        "openapi": "3.1.0",
        "info": { "title": "Weir central", "version": "1" },
        // The empty alternative is for a central that has no tokens set.
        "security": [{ "token": [] }, {}],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "responses": { "Failure": failure },
            "schemas": schemas.into_definitions(),
        },
    });
    format!("{document:#}\n")
}

fn operation(route: &Route, role: Role, schemas: &mut Schemas) -> Value {
    let mut operation = Operation::new(schemas);
    for describe in &route.describers {
        describe(&mut operation);
    }
    let mut operation = operation.into_json();
    operation["summary"] = json!(route.summary);
    operation["responses"]["default"] = json!({ "$ref": "#/components/responses/Failure" });
    match role {
        Role::Anyone => operation["security"] = json!([]),
        Role::Reader => operation["description"] = json!("Needs the read token if tokens are set."),
        Role::Admin => operation["description"] = json!("Needs the admin token if tokens are set."),
    }
    operation
}

/// Returns a parameter for each segment of the path that is in braces.
fn path_parameters(path: &str) -> Vec<Value> {
    path.split('/')
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
        .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))
        .collect()
}
