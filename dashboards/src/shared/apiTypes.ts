/**
 * The types of the JSON of central's HTTP API. `make api` generates them from central's Rust types, by way of
 * central/openapi.json. Two get a longer name here, as both describe a stream.
 */

import type * as Generated from "../generated/openapi";

export type * from "../generated/openapi";
export type { Stream as StreamStatus, Table as StreamTable } from "../generated/openapi";

/** `conditions` is optional here, as a central of an earlier release does not send it. */
export type Gateway = Omit<Generated.Gateway, "conditions"> & Partial<Pick<Generated.Gateway, "conditions">>;
export type Fleet = Omit<Generated.Fleet, "gateways"> & { gateways: Gateway[] };
