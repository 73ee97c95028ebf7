/** A hook that keeps slow work from queueing up while the user drags a slider. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { messageOf } from "../shared/api";

export interface Latest<T> {
  /** The last answer, which stays while a newer one is awaited or has failed. */
  value?: T;
  error?: string;
  busy: boolean;
}

/** Calls `ask` whenever it changes, one call at a time. If it changes several times meanwhile, only the last is called. */
export function useLatest<T>(ask: () => Promise<T>): Latest<T> {
  const [state, setState] = useState<{ value?: T; error?: string; answered?: unknown }>({});
  const queue = useRef<{ next?: () => Promise<T>; running?: boolean }>({});

  useLayoutEffect(() => {
    const pending = queue.current;
    const work = async () => {
      pending.running = true;
      for (let asked = pending.next; asked; asked = pending.next) {
        pending.next = undefined;
        const answered = asked;
        await asked().then(
          (value) => setState({ value, answered }),
          (error: unknown) => setState(({ value }) => ({ value, error: messageOf(error), answered })),
        );
        // Yield, so that requests caused by this answer go first and a dragged slider cannot starve the chart.
        await new Promise((resolve) => setTimeout(resolve));
      }
      pending.running = false;
    };
    pending.next = ask;
    if (!pending.running) void work();
    return () => (pending.next = undefined);
  }, [ask]);

  return { value: state.value, error: state.error, busy: state.answered !== ask };
}
