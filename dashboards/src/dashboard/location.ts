/** Routing. The view and its settings are kept after the # of the URL, so that a link restores what was shown. */

import { useEffect, useState } from "preact/hooks";

export interface Place {
  view: string;
  params: URLSearchParams;
}

type Changes = Record<string, string | readonly string[] | undefined>;

/** Returns a link to a view, with the settings of `base` and these changes. `undefined` removes a setting. */
export function href(view: string, changes: Changes = {}, base?: URLSearchParams): string {
  const params = new URLSearchParams(base);
  for (const [key, value] of Object.entries(changes)) {
    params.delete(key);
    for (const each of [value ?? []].flat()) params.append(key, each);
  }
  return `#/${view}${params.size > 0 ? `?${params.toString()}` : ""}`;
}

function current(): Place {
  const [, view = "", search] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { view, params: new URLSearchParams(search) };
}

/** Changes some settings of the current view. The browser's Back button undoes the change. */
export function change(changes: Changes): void {
  const { view, params } = current();
  location.hash = href(view, changes, params);
}

export function usePlace(): Place {
  const [place, set] = useState(current);
  useEffect(() => {
    const update = () => set(current());
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return place;
}

export function pageLink(name: string): string {
  return new URL(href("page", { name }), location.href).href;
}
