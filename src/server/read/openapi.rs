//! The OpenAPI description. A query route's parameters and columns come from its own parser.

use clap::ValueEnum;
use serde_json::{Map, Value, json};

use crate::query::{Column, Format, Kind, Parameter, Query, Removal, Route};

pub fn describe() -> Value {
    let mut paths = json!({});
    for &route in Route::value_variants() {
        paths[route.path()]["get"] = query(route);
    }
    for (method, path, summary, status, body) in OTHER_ROUTES {
        let mut operation = json!({
            "summary": summary,
            "responses": { status: { "description": "Done." }, "default": failure() },
        });
        if let Some(body) = body {
            body.describe(&mut operation);
        }
        paths[path][method] = operation;
    }
    paths["/v1/readings"]["delete"]["parameters"] = Removal::parameters().iter().map(parameter).collect();
    let name = json!({ "name": "name", "in": "path", "required": true, "schema": { "type": "string" } });
    paths["/v1/ingest/{name}"]["post"]["parameters"].as_array_mut().expect("it has a body").push(name);
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "weir",
            "description": env!("CARGO_PKG_DESCRIPTION"),
            "version": env!("CARGO_PKG_VERSION"),
        },
        "paths": paths,
        "components": { "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
        // A token is needed only where a secret is set.
        "security": [{ "token": [] }, {}],
    })
}

/// Method, path, summary, the status of success, and the body that it takes.
const OTHER_ROUTES: [(&str, &str, &str, &str, Option<Body>); 14] = [
    ("post", "/v1/readings", "Store JSON readings", "200", Some(Body::Json)),
    ("post", "/write", "Store line protocol, as InfluxDB 1 does", "204", Some(Body::Lines("db"))),
    ("post", "/api/v2/write", "Store line protocol, as InfluxDB 2 does", "204", Some(Body::Lines("bucket"))),
    ("post", "/api/v3/write_lp", "Store line protocol, as InfluxDB 3 does", "204", Some(Body::LinesV3)),
    ("post", "/v1/ingest/{name}", "Store JSON that a mapping, or `senml`, reads", "200", Some(Body::Mapped)),
    ("get", "/v1/ingest", "Store the reading that the query string holds", "200", None),
    ("delete", "/v1/readings", "Remove a sensor's values in a time range", "200", None),
    ("get", "/ping", "InfluxDB's probe", "204", None),
    ("post", "/v1/flush", "Wait until all that was acknowledged is in MongoDB", "200", None),
    ("get", "/v1/rejects", "Recent refusals, newest first", "200", None),
    ("get", "/health", "Whether weir is alive", "200", None),
    ("get", "/ready", "Whether weir can take readings", "200", None),
    ("get", "/metrics", "Prometheus metrics", "200", None),
    ("get", "/openapi.json", "This description", "200", None),
];

#[derive(Clone, Copy)]
enum Body {
    Json,
    Mapped,
    /// With the parameter that names the database.
    Lines(&'static str),
    LinesV3,
}

impl Body {
    fn describe(self, operation: &mut Value) {
        let one = |name, help, choices: &[_]| {
            parameter(&Parameter { name, help, repeats: false, choices: choices.to_vec() })
        };
        let mut parameters = vec![one(
            "precision",
            "The unit of Unix times. By default, it is inferred.",
            &["ns", "us", "ms", "s", "m", "h"],
        )];
        let content = match self {
            Self::Lines(database) => {
                parameters.push(one(database, "Any but `weir` counts as the tag `db`.", &[]));
                json!({ "text/plain": { "schema": { "type": "string" } } })
            }
            Self::LinesV3 => {
                let (precisions, booleans) =
                    (["auto", "nanosecond", "microsecond", "millisecond", "second"], ["true", "false"]);
                parameters = vec![
                    one("precision", "The unit of Unix times. By default, it is inferred.", &precisions),
                    one("db", "Any but `weir` counts as the tag `db`.", &[]),
                    one("accept_partial", "If false, one rejected line rejects the request.", &booleans),
                    one("no_sync", "Ignored: every write is synced before its response.", &booleans),
                ];
                json!({ "text/plain": { "schema": { "type": "string" } } })
            }
            Self::Mapped => json!({ "application/json": {} }),
            Self::Json => {
                operation["responses"]["207"] =
                    json!({ "description": "Some were refused, and the rest stored." });
                operation["responses"]["422"] = json!({ "description": "All were refused." });
                let reading = json!({ "type": "object", "required": ["sensor"], "properties": {
                    "sensor": { "type": "string" },
                    "location": { "type": "string" },
                    "time": { "type": ["string", "number"], "description": "RFC 3339 or Unix. By default, arrival." },
                    "values": { "type": "object", "additionalProperties": { "type": ["number", "boolean", "string", "null"] } },
                } });
                json!({ "application/json": { "schema": { "oneOf": [reading, { "type": "array", "items": reading }] } } })
            }
        };
        operation["parameters"] = parameters.into();
        operation["requestBody"] = json!({ "content": content });
    }
}

fn query(route: Route) -> Value {
    let query = Query::parse(route, "", Default::default()).expect("no parameter is required");
    let properties: Map<_, _> =
        query.columns().iter().map(|column| (column.name.to_string(), schema(column))).collect();
    let mut content: Map<_, _> =
        route.formats().iter().map(|(_, format)| (format.content_type().to_owned(), json!({}))).collect();
    content[Format::Json.content_type()]["schema"] = json!({
        "type": "object",
        "required": ["rows"],
        "properties": { "rows": { "type": "array", "items": { "type": "object", "properties": properties } } },
    });
    json!({
        "summary": route.to_possible_value().and_then(|value| value.get_help().map(ToString::to_string)),
        "parameters": query.parameters.iter().map(parameter).collect::<Value>(),
        "responses": { "200": { "description": "The rows, streamed.", "content": content }, "default": failure() },
    })
}

fn parameter(Parameter { name, help, repeats, choices }: &Parameter) -> Value {
    let mut schema = json!({ "type": "string" });
    if !choices.is_empty() {
        schema["enum"] = json!(choices);
    }
    if *repeats {
        schema = json!({ "type": "array", "items": schema });
    }
    json!({ "name": name, "in": "query", "description": help, "schema": schema })
}

fn schema(column: &Column) -> Value {
    match column.kind {
        Kind::Name => json!({ "type": ["string", "null"] }),
        Kind::Time => json!({ "type": "string", "format": "date-time" }),
        Kind::Count => json!({ "type": "integer" }),
        Kind::Number => json!({ "type": ["number", "null"] }),
        Kind::Mixed => json!({ "type": ["number", "string"] }),
    }
}

fn failure() -> Value {
    let schema = json!({ "type": "object", "properties": { "error": { "type": "string" } } });
    json!({ "description": "Why it failed. A 503 has Retry-After.", "content": { "application/json": { "schema": schema } } })
}
