//! Builds an *operation*, which is OpenAPI's entry for one method on one path, and collects the JSON
//! Schemas of the Rust types that operations refer to.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

/// The named schemas of a document.
///
/// Requests and responses have a generator each, as serde treats a type differently in each direction: a
/// field with a default may be left out of a request, but is always in a response.
pub struct Schemas {
    requests: SchemaGenerator,
    responses: SchemaGenerator,
}

impl Schemas {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into())
            .with_transform(RecursiveTransform(omit_rather_than_null));
        Self {
            requests: settings.clone().for_deserialize().into_generator(),
            responses: settings.for_serialize().into_generator(),
        }
    }

    /// Returns the schema of `T` in a response. For a named type that is a reference to its definition.
    pub fn response<T: JsonSchema>(&mut self) -> Schema {
        self.responses.subschema_for::<T>()
    }

    /// Returns the definitions by name. A type that travels both ways gets its schema for requests, which
    /// also admits every response.
    pub fn into_definitions(mut self) -> Map<String, Value> {
        let mut definitions = self.responses.take_definitions(true);
        definitions.extend(self.requests.take_definitions(true));
        definitions
    }
}

/// Removes `null` from the types of an object's optional properties, as the API leaves those out instead.
fn omit_rather_than_null(schema: &mut Schema) {
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for (name, property) in properties {
        if required.contains(&json!(name)) {
            continue;
        }
        let Value::Object(property) = property else { continue };
        if let Some(Value::Array(types)) = property.get_mut("type") {
            types.retain(|name| name != "null");
            if let [only] = types.as_slice() {
                property["type"] = only.clone();
            }
        }
        // An optional named type is a choice between its reference and null.
        if let Some(Value::Array(choices)) = property.get("anyOf")
            && let [Value::Object(reference), null] = choices.clone().as_slice()
            && null["type"] == "null"
        {
            property.remove("anyOf");
            property.extend(reference.clone());
        }
    }
}

/// An operation that is being described.
pub struct Operation<'a> {
    schemas: &'a mut Schemas,
    parameters: Vec<Value>,
    json: Value,
}

impl<'a> Operation<'a> {
    pub fn new(schemas: &'a mut Schemas) -> Self {
        Self { schemas, parameters: Vec::new(), json: json!({}) }
    }

    /// Adds a parameter for each field of `T`.
    pub fn takes_query_string<T: JsonSchema>(&mut self) {
        let mut object = T::json_schema(&mut self.schemas.requests);
        omit_rather_than_null(&mut object);
        let required = object.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
        let Some(Value::Object(fields)) = object.remove("properties") else { return };
        for (name, mut schema) in fields {
            let mut parameter = json!({ "name": name, "in": "query" });
            if required.contains(&json!(name)) {
                parameter["required"] = json!(true);
            }
            if let Some(description) = schema.as_object_mut().and_then(|schema| schema.remove("description"))
            {
                parameter["description"] = description;
            }
            parameter["schema"] = schema;
            self.parameters.push(parameter);
        }
    }

    /// Removes a parameter that the handler parses only to refuse it.
    pub fn refuses_parameter(&mut self, name: &str) {
        self.parameters.retain(|parameter| parameter["name"] != name);
    }

    pub fn takes_integer_header(&mut self, name: &str) {
        self.parameters.push(json!({ "name": name, "in": "header", "schema": { "type": "integer" } }));
    }

    pub fn takes_json<T: JsonSchema>(&mut self) {
        let schema = self.schemas.requests.subschema_for::<T>();
        self.takes("application/json", json!({ "schema": schema }));
    }

    pub fn takes_text(&mut self) {
        self.takes("text/plain", json!({ "schema": { "type": "string" } }));
    }

    pub fn takes_bytes(&mut self, media_type: &str) {
        self.takes(media_type, json!({}));
    }

    fn takes(&mut self, media_type: &str, content: Value) {
        self.json["requestBody"] = json!({ "required": true, "content": { media_type: content } });
    }

    pub fn returns_json<T: JsonSchema>(&mut self) {
        let schema = self.schemas.response::<T>();
        self.returns("application/json", schema.to_value());
    }

    pub fn returns_text(&mut self, media_type: &str) {
        self.returns(media_type, json!({ "type": "string" }));
    }

    /// Adds a stream of server-sent events, each with a `T` as its data.
    pub fn returns_events<T: JsonSchema>(&mut self, description: &str) {
        // OpenAPI 3.1 has no place for an event's schema, so `T` is only added to the definitions.
        self.schemas.response::<T>();
        self.returns("text/event-stream", json!({ "type": "string", "description": description }));
    }

    fn returns(&mut self, media_type: &str, schema: Value) {
        let response = &mut self.json["responses"]["200"];
        response["description"] = json!("Done.");
        response["content"][media_type] = json!({ "schema": schema });
    }

    pub fn returns_no_content(&mut self) {
        self.json["responses"]["204"] = json!({ "description": "Done." });
    }

    pub fn into_json(mut self) -> Value {
        if !self.parameters.is_empty() {
            self.json["parameters"] = self.parameters.into();
        }
        self.json
    }
}
