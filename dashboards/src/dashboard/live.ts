/** The fleet's status, as central sends it whenever it changes. */

import { useEffect, useState } from "preact/hooks";

import { ApiError, messageOf, request } from "../shared/api";
import type { Fleet } from "../shared/status";

const RETRY = 2000;
/** Central sends a comment every 15 s, so a longer silence is a dead connection. */
const LONGEST_SILENCE = 40_000;

/** EventSource cannot send a token in a header, so this reads the events itself. */
async function listen(closed: AbortSignal, handle: (data: string) => void): Promise<never> {
  const silent = new AbortController();
  const watch = () => setTimeout(() => silent.abort(new Error("Central has gone silent.")), LONGEST_SILENCE);
  let watchdog = watch();
  const response = await request("live", { signal: AbortSignal.any([closed, silent.signal]) });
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

export interface Live {
  fleet?: Fleet;
  /** Why `fleet` may be out of date. */
  trouble?: string;
}

export function useLive(onRefused: () => void): Live {
  const [live, setLive] = useState<Live>({});
  const [attempt, setAttempt] = useState(0);
  useEffect(() => {
    const closed = new AbortController();
    const again = () => setAttempt((before) => before + 1);
    document.addEventListener("visibilitychange", again, closed);
    // A browser has six connections for each host, so hidden tabs give theirs up.
    if (!document.hidden) {
      listen(closed.signal, (data) => setLive({ fleet: JSON.parse(data) as Fleet })).catch(
        (error: unknown) => {
          if (closed.signal.aborted) return;
          if (error instanceof ApiError && error.status === 401) onRefused();
          setLive((before) => ({ ...before, trouble: messageOf(error) }));
          setTimeout(() => closed.signal.aborted || again(), RETRY);
        },
      );
    }
    return () => closed.abort();
  }, [attempt, onRefused]);
  return live;
}
