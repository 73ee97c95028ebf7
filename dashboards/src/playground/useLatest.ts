import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { messageOf } from "../shared/api";

export interface Latest<T> {
  /** The last answer, which stays while a newer one is awaited or has failed. */
  value?: T;
  error?: string;
  busy: boolean;
}

/** Asks whenever `ask` changes, one at a time. Questions that are overtaken while they wait are never asked. */
export function useLatest<T>(ask: () => Promise<T>): Latest<T> {
  const [state, setState] = useState<{ value?: T; error?: string; answered?: unknown }>({});
  const queue = useRef<{ next?: () => Promise<T>; running?: boolean }>({});

  useLayoutEffect(() => {
    const line = queue.current;
    const work = async () => {
      line.running = true;
      for (let asked = line.next; asked; asked = line.next) {
        line.next = undefined;
        const answered = asked;
        await asked().then(
          (value) => setState({ value, answered }),
          (error: unknown) => setState(({ value }) => ({ value, error: messageOf(error), answered })),
        );
        // What the answer makes the page ask goes first, so that a dragged slider cannot starve the chart.
        await new Promise((resolve) => setTimeout(resolve));
      }
      line.running = false;
    };
    line.next = ask;
    if (!line.running) void work();
    return () => (line.next = undefined);
  }, [ask]);

  return { value: state.value, error: state.error, busy: state.answered !== ask };
}
