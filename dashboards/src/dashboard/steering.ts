/** Loads the state of central's controller, which adjusts gateways' policies to fit queries and byte budgets. */

import { json } from "../shared/api";
import type { Controller } from "../shared/apiTypes";
import { type Loading, useLoad, useNow } from "./hooks";

/** Polls every `interval` milliseconds, as central pushes only the fleet's status. */
export function useController(interval: number): Loading<Controller> {
  return useLoad("controller", (signal) => json<Controller>("controller", { signal }), useNow(interval));
}
