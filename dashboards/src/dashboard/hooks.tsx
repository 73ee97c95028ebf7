/** Hooks that load data from central or send it changes, and that track their progress and errors. */

import type { ComponentChildren as Children } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import { isGone, messageOf } from "../shared/api";
import { Empty, Notice } from "../shared/ui";

export interface Loading<T> {
  /** The last value that was loaded. While `busy`, it may be for an earlier key. */
  value?: T;
  error?: string;
  busy: boolean;
  reload: () => void;
}

/**
 * Runs `load`, and again when `key` or `version` changes. A new `key` is another request, and aborts the call
 * under way. A new `version` refreshes the same request after that call ends, so that frequent refreshes cannot
 * starve a slow call.
 */
export function useLoad<T>(
  key: string,
  load: (signal: AbortSignal) => Promise<T>,
  version?: unknown,
): Loading<T> {
  const [state, setState] = useState<{ key?: string; value?: T; error?: string }>({});
  const latest = useRef({ load, version, seen: version, reload: (): void => undefined });
  Object.assign(latest.current, { load, version });

  useEffect(() => {
    const abandon = new AbortController();
    let wanted = 0;
    let done = 0;
    const work = async () => {
      while (done < wanted) {
        const asked = wanted;
        const outcome = await latest.current.load(abandon.signal).then(
          (value) => ({ value, error: undefined }),
          (error: unknown) => ({ error: messageOf(error), ...(isGone(error) && { value: undefined }) }),
        );
        if (abandon.signal.aborted) return;
        // A failed refresh keeps the value, unless that is gone. A failure for a new key never shows the old key's.
        setState((before) => ({ ...(before.key === key && before), key, ...outcome }));
        done = asked;
      }
    };
    latest.current.seen = latest.current.version;
    latest.current.reload = () => {
      if (wanted++ === done) void work();
    };
    latest.current.reload();
    return () => abandon.abort();
  }, [key]);

  useEffect(() => {
    if (latest.current.seen !== version) latest.current.reload();
    latest.current.seen = version;
  }, [version]);

  const busy = state.key !== key;
  return {
    value: state.value,
    error: busy ? undefined : state.error,
    busy,
    reload: () => latest.current.reload(),
  };
}

/** Renders a loaded value with `children`, or shows that it is loading or has failed. */
export function Loaded<T>({ from, children }: { from: Loading<T>; children: (value: T) => Children }) {
  return (
    <>
      {from.error !== undefined && <Notice tone="bad">{from.error}</Notice>}
      {from.value !== undefined
        ? children(from.value)
        : from.error === undefined && <Empty title="Loading…" />}
    </>
  );
}

export interface Action {
  busy: boolean;
  /** A notice with the message that the work returned, or with why it failed. */
  outcome: Children;
  run: (work: () => Promise<Children>) => void;
}

/**
 * Tracks work that the user starts, such as saving a form. `subject` names what the work is about, such as a range
 * or a text. The outcome is dropped when the subject changes, so that it is never read as being about another.
 */
export function useAction(subject?: string): Action {
  const [busy, setBusy] = useState(false);
  const [ended, setEnded] = useState<{ subject?: string; outcome: Children }>();
  if (ended && ended.subject !== subject) setEnded(undefined);
  const run: Action["run"] = (work) => {
    const end = (outcome: Children) => {
      setBusy(false);
      setEnded({ subject, outcome });
    };
    setBusy(true);
    setEnded(undefined);
    work().then(
      (said) => end(said && <Notice tone="good">{said}</Notice>),
      (error: unknown) => end(<Notice tone="bad">{messageOf(error)}</Notice>),
    );
  };
  return { busy, outcome: ended?.subject === subject && ended?.outcome, run };
}

/** Returns the current time, and renders again every `interval` milliseconds. */
export function useNow(interval: number): number {
  const [now, set] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => set(Date.now()), interval);
    return () => clearInterval(timer);
  }, [interval]);
  return now;
}
