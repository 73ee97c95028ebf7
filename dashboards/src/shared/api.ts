/** Central's HTTP API, with the token of whoever has signed in. */

const TOKEN = "weir.token";

export class ApiError extends Error {
  /** `status` is 0 if central did not answer. */
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export function hasToken(): boolean {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** The token is kept for this tab only, and never appears in a URL. */
export function setToken(token: string | null): void {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

/** A route under /api/v1, with each inserted name escaped: route`gateways/${id}/deploy`. */
export function route(parts: TemplateStringsArray, ...names: (string | number)[]): string {
  return String.raw(parts, ...names.map(encodeURIComponent));
}

export interface Call {
  method?: "GET" | "POST" | "PUT" | "DELETE";
  /** Text and files go as they are, and anything else as JSON. */
  body?: string | Blob | object;
  signal?: AbortSignal;
}

export async function request(path: string, { method = "GET", body, signal }: Call = {}): Promise<Response> {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(`api/v1/${path}`, {
    method,
    signal,
    headers: token === null ? {} : { authorization: `Bearer ${token}` },
    body: typeof body === "string" || body instanceof Blob ? body : JSON.stringify(body),
  }).catch((error: unknown) => {
    throw signal?.aborted ? error : new ApiError("Central cannot be reached.", 0);
  });
  if (response.ok) return response;
  const failure = (await response.json().catch(() => ({}))) as { error?: string };
  throw new ApiError(failure.error ?? `Central answered with status ${response.status}.`, response.status);
}

export async function json<T>(path: string, call?: Call): Promise<T> {
  return (await (await request(path, call)).json()) as T;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
