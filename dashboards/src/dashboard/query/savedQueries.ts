/** Loads the queries that central keeps: continuous queries and published pages. */

import { json } from "../../shared/api";
import type { ContinuousStatus, NamedPage } from "../../shared/apiTypes";
import { SECOND } from "../../shared/format";
import { type Loading, useLoad, useNow } from "../hooks";

/** Each key is also the route of its list. */
export interface SavedQueries {
  queries: ContinuousStatus[];
  pages: NamedPage[];
}

export async function loadSaved(signal?: AbortSignal): Promise<SavedQueries> {
  const [queries, pages] = await Promise.all([
    json<ContinuousStatus[]>("queries", { signal }),
    json<NamedPage[]>("pages", { signal }),
  ]);
  return { queries, pages };
}

/** Polls, as other clients may save and remove queries. */
export function useSaved(): Loading<SavedQueries> {
  return useLoad("saved", loadSaved, useNow(5 * SECOND));
}
