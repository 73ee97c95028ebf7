/** Follows a route on which central sends server-sent events, such as the fleet's status. */

import { useEffect, useState } from "preact/hooks";

import { ApiError, messageOf, request } from "../shared/api";

const RETRY_DELAY_MS = 2000;
/** Central sends a comment every 15 s, so a longer silence means that the connection is dead. */
const MAX_SILENCE_MS = 40_000;

/** Passes each event's data to `handle` until the connection ends. EventSource is not used, as it cannot send a token. */
async function listen(path: string, closed: AbortSignal, handle: (data: string) => void): Promise<never> {
  const silent = new AbortController();
  const watch = () => setTimeout(() => silent.abort(new Error("Central has gone silent.")), MAX_SILENCE_MS);
  let watchdog = watch();
  const response = await request(path, { signal: AbortSignal.any([closed, silent.signal]) });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ;) {
    const chunk = await reader?.read().catch(() => undefined);
    clearTimeout(watchdog);
    if (chunk?.value === undefined) throw new Error("The connection to central has broken.");
    watchdog = watch();
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) handle(line.slice("data:".length));
  }
}

export interface Live<T> {
  value?: T;
  /** Why `value` may be out of date. */
  trouble?: string;
}

/**
 * Folds a route's events into a value, and reconnects after a failure. `onRefused` is called if the token is
 * refused. A change of either function also reconnects.
 */
export function useLive<T>(
  path: string,
  fold: (data: string, before: T | undefined) => T,
  onRefused?: () => void,
): Live<T> {
  const [live, setLive] = useState<Live<T>>({});
  const [attempt, setAttempt] = useState(0);
  useEffect(() => {
    const closed = new AbortController();
    const again = () => setAttempt((before) => before + 1);
    document.addEventListener("visibilitychange", again, closed);
    // A browser allows six connections to each host, so a hidden tab does not keep one.
    if (!document.hidden) {
      listen(path, closed.signal, (data) => setLive(({ value }) => ({ value: fold(data, value) }))).catch(
        (error: unknown) => {
          if (closed.signal.aborted) return;
          if (error instanceof ApiError && error.status === 401) onRefused?.();
          setLive((before) => ({ ...before, trouble: messageOf(error) }));
          setTimeout(() => closed.signal.aborted || again(), RETRY_DELAY_MS);
        },
      );
    }
    return () => closed.abort();
  }, [path, fold, attempt, onRefused]);
  return live;
}
