/** Rewords central's refusals, some of which are written for programs, for a person at the dashboard. */

/** These replace whatever central says, which for them is about headers and limits in bytes. */
const BY_STATUS: Record<number, string | undefined> = {
  401: "Sign in with a token that central knows.",
  413: "That is too large for central to accept.",
};

/** `cause` is the `error` of central's response. A proxy's response has none. */
export function failureText(status: number, cause: string | undefined): string {
  const fixed = BY_STATUS[status];
  if (fixed !== undefined) return fixed;
  if (cause === undefined) {
    return status >= 500
      ? `Central is not answering, or a proxy cannot reach it (HTTP ${status}).`
      : `Central, or a proxy in front of it, has refused the request (HTTP ${status}).`;
  }
  // The page wrote the JSON, so a position in it means nothing to the user.
  const [, ofField] = /^the request's JSON is wrong: (.*?)(?: at line \d+ column \d+)?$/s.exec(cause) ?? [];
  return ofField ?? cause;
}
