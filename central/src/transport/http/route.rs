//! One row of the table in [`super::routes`]: what the router and the OpenAPI document need to know of a route.
//!
//! The JSON types of a route are read from its handler's signature, so the document cannot name other
//! types than the handler uses. Only what a signature does not show is added by hand, with [`Route::with`].

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Extension, Path, Query, State};
use axum::handler::Handler;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::Response;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::JsonSchema;

use super::Handles;
use super::operation::Operation;
use super::reply::JsonBody;

/// One method on one path.
pub struct Route {
    pub method: Method,
    /// The path, with each parameter in braces.
    pub path: &'static str,
    pub summary: &'static str,
    pub handler: MethodRouter<Arc<Handles>>,
    /// Functions that add the route's parameters, body and responses to its entry in the document.
    pub describers: Vec<fn(&mut Operation<'_>)>,
}

impl Route {
    pub fn new<H, Marker, Arguments>(
        method: Method,
        path: &'static str,
        handler: H,
        summary: &'static str,
    ) -> Self
    where
        H: Handler<Marker, Arc<Handles>> + Signature<Arguments>,
        Marker: 'static,
    {
        let filter = MethodFilter::try_from(method.clone()).expect("routes use only the standard methods");
        Self { method, path, summary, handler: on(filter, handler), describers: vec![H::describe] }
    }

    /// Documents something that the handler's signature does not show.
    pub fn with(mut self, describe: fn(&mut Operation<'_>)) -> Self {
        self.describers.push(describe);
        self
    }

    /// Replaces axum's default limit on the size of a request's body.
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.handler = self.handler.layer(DefaultBodyLimit::max(bytes));
        self
    }
}

/// A handler whose arguments and return type are all [`Documented`].
pub trait Signature<Arguments> {
    fn describe(operation: &mut Operation<'_>);
}

/// Implements [`Signature`] for the async functions that have this many arguments.
macro_rules! signature {
    ($($argument:ident),*) => {
        impl<Function, Call, $($argument: Documented),*> Signature<($($argument,)*)> for Function
        where
            Function: Fn($($argument),*) -> Call,
            Call: Future<Output: Documented>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)*
                Call::Output::describe(operation);
            }
        }
    };
}

signature!();
signature!(A);
signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);

/// A type that a handler may take or return. By default it adds nothing to the document.
pub trait Documented {
    fn describe(_operation: &mut Operation<'_>) {}
}

// The client does not send these.
impl<T> Documented for State<T> {}
impl<T> Documented for Extension<T> {}
// The method and the path's parameters are documented from the route itself.
impl Documented for Method {}
impl<T> Documented for Path<T> {}
impl<T> Documented for Option<Path<T>> {}
// These do not show what they hold, so their routes use `Route::with`.
impl Documented for HeaderMap {}
impl Documented for Bytes {}
impl Documented for Response {}

/// All routes fail in the same way, so only the success is described.
impl<T: Documented, E> Documented for Result<T, E> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

impl<T: JsonSchema> Documented for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.takes_query_string::<T>();
    }
}

impl<T: JsonSchema> Documented for JsonBody<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.takes_json::<T>();
    }
}

impl<T: JsonSchema> Documented for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.returns_json::<T>();
    }
}

impl Documented for String {
    fn describe(operation: &mut Operation<'_>) {
        operation.returns_text("text/plain");
    }
}

impl<T: Documented> Documented for (StatusCode, T) {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

/// A handler that returns a bare status always returns 204.
impl Documented for StatusCode {
    fn describe(operation: &mut Operation<'_>) {
        operation.returns_no_content();
    }
}
