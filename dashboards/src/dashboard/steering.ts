/** What the controller has done, and what it cannot do. */

import { json } from "../shared/api";
import type { Budget } from "../shared/status";
import { type Loading, useLoad, useNow } from "./hooks";

export interface Conflict {
  queries: string[];
  gateways: string[];
  cause: string;
  remedy: string;
}

export interface Decision {
  time: string;
  gateway: string;
  stream: string | null;
  change: string;
  reason: string;
}

export interface Controller {
  pool: Budget | null;
  conflicts: Conflict[];
  /** Newest first. */
  decisions: Decision[];
}

/** Central pushes only the fleet's status, so this is asked for at an interval. */
export function useController(interval: number): Loading<Controller> {
  return useLoad("controller", (signal) => json<Controller>("controller", { signal }), useNow(interval));
}
