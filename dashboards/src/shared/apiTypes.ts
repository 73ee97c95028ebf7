/**
 * The types of the JSON of central's HTTP API. `make api` generates them from central's Rust types, by way of
 * central/openapi.json. Two get a longer name here, as both describe a stream.
 */

export type * from "../generated/openapi";
export type { Stream as StreamStatus, Table as StreamTable } from "../generated/openapi";
