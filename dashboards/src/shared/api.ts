/** Calls central's HTTP API, with the token of the user who has signed in. */

import type { Failure } from "./apiTypes";
import { failureText } from "./failures";

const TOKEN_STORAGE_KEY = "weir.token";

export class ApiError extends Error {
  /** `status` is 0 if central did not answer. */
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

/** Returns whether central says that something no longer exists, or may no longer be seen. */
export function isGone(error: unknown): boolean {
  return error instanceof ApiError && [401, 403, 404].includes(error.status);
}

export function hasToken(): boolean {
  return sessionStorage.getItem(TOKEN_STORAGE_KEY) !== null;
}

/** The token is kept for this tab only, and never appears in a URL. */
export function setToken(token: string | null): void {
  if (token === null) sessionStorage.removeItem(TOKEN_STORAGE_KEY);
  else sessionStorage.setItem(TOKEN_STORAGE_KEY, token);
}

/**
 * Builds a route under /api/v1, escaping each inserted name: route`gateways/${id}/deploy`. Throws for a name that
 * a URL cannot hold, and that would lead to another route.
 */
export function route(parts: TemplateStringsArray, ...names: (string | number)[]): string {
  if (names.some((name) => /^\.{0,2}$/.test(String(name))))
    throw new Error("A name cannot be blank, “.” or “..”.");
  return String.raw(parts, ...names.map(encodeURIComponent));
}

export interface Call {
  method?: "GET" | "POST" | "PUT" | "DELETE";
  /** Text and files are sent as they are, and anything else as JSON. */
  body?: string | Blob | object;
  signal?: AbortSignal;
}

/** Sends a request to a route under /api/v1. Throws an `ApiError` unless it succeeds. */
export async function request(path: string, { method = "GET", body, signal }: Call = {}): Promise<Response> {
  const token = sessionStorage.getItem(TOKEN_STORAGE_KEY);
  const response = await fetch(`api/v1/${path}`, {
    method,
    signal,
    headers: token === null ? {} : { authorization: `Bearer ${token}` },
    body: typeof body === "string" || body instanceof Blob ? body : JSON.stringify(body),
  }).catch((error: unknown) => {
    throw signal?.aborted ? error : new ApiError("Central cannot be reached.", 0);
  });
  if (response.ok) return response;
  const failure = (await response.json().catch(() => ({}))) as Partial<Failure>;
  throw new ApiError(failureText(response.status, failure.error), response.status);
}

export async function json<T>(path: string, call?: Call): Promise<T> {
  return (await (await request(path, call)).json()) as T;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
