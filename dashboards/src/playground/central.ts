/** The calls to central with which the playground applies a policy to a stream of a real gateway. */

import { json, request, route } from "../shared/api";
import type { Answer, Fleet, Ordered, QueryRequest } from "../shared/apiTypes";
import { quoted } from "../shared/sql";
import { takesOrders } from "../shared/status";
import { loadStream } from "../shared/streams";
import type { Outcome, Relay } from "./relay/client";
import { PERIODS } from "./scales";

export interface Target {
  gateway: string;
  stream: string;
  state: string;
}

const policyRoute = ({ gateway, stream }: Target) => route`gateways/${gateway}/policies/${stream}`;

/** Returns the active streams of the gateways that take orders. */
export async function targets(): Promise<Target[]> {
  const { gateways } = await json<Fleet>("status");
  return gateways
    .filter(takesOrders)
    .flatMap(({ id, state, streams }) =>
      streams.filter(({ active }) => active).map(({ name }) => ({ gateway: id, stream: name, state })),
    );
}

/**
 * Returns the stream's running policy with the playground's period, detail and tolerances. `unknownMeasures` are
 * the file's measures that the stream has never sent.
 */
export async function mergeWithRunningPolicy(relay: Relay, { report }: Outcome, target: Target) {
  const running = await (await request(policyRoute(target))).text();
  const query = async (sql: string) =>
    (await json<Answer>("query", { method: "POST", body: { sql } satisfies QueryRequest })).rows.map(
      ([name]) => name,
    );
  const hasTable = (await query("SHOW TABLES")).includes(target.stream);
  const columns = hasTable ? await query(`DESCRIBE ${quoted(target.stream)}`) : [];
  const numeric = report.measures.filter((measure) => measure.numeric);
  const policy = await relay.call("adjust", running, {
    period: PERIODS.find(({ length }) => length === report.period)?.text ?? `${report.period}ms`,
    detail: report.detail,
    tolerance: Object.fromEntries(numeric.map(({ name, tolerance }) => [name, tolerance])),
  });
  return {
    policy,
    unknownMeasures: numeric.map(({ name }) => name).filter((name) => hasTable && !columns.includes(name)),
  };
}

/** Orders a policy, and returns the version that the gateway will report once it runs it. */
export async function order(target: Target, policy: string): Promise<number> {
  return (await json<Ordered>(policyRoute(target), { method: "PUT", body: policy })).version;
}

/** Returns what has become of an order. Throws the gateway's reason if it has refused. */
export async function progressOf(
  target: Target,
  version: number,
): Promise<"pending" | "running" | "replaced"> {
  const stream = await loadStream(target.gateway, target.stream);
  if (!stream) throw new Error(`${target.gateway} no longer has the stream ${target.stream}.`);
  if (Math.max(stream.policy_version, stream.wanted_policy_version) > version) return "replaced";
  if (stream.policy_version === version) return "running";
  if (stream.policy_error) throw new Error(`${target.gateway} refused the policy: ${stream.policy_error}`);
  return "pending";
}
