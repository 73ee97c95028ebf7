/** State that outlives a change of view, a reload and signing out, and ends when the tab closes. */

import { useState } from "preact/hooks";

export type Entries<T> = Record<string, T | undefined>;

/** Returns the entries that are stored under `storageKey`, and a function that sets or removes one of them. */
export function useTabStorage<T>(
  storageKey: string,
): [Entries<T>, (key: string, value: T | undefined) => void] {
  const read = () => JSON.parse(sessionStorage.getItem(storageKey) ?? "{}") as Entries<T>;
  const [entries, setEntries] = useState(read);
  const set = (key: string, value: T | undefined) => {
    const changed = { ...read(), [key]: value };
    setEntries(changed);
    sessionStorage.setItem(storageKey, JSON.stringify(changed));
  };
  return [entries, set];
}
