/** What applying a policy needs of central. */

import { json, request, route } from "../shared/api";
import { quoted } from "../shared/sql";
import { type Fleet, takesOrders } from "../shared/status";
import type { Outcome, Relay } from "./relay/client";
import { PERIODS } from "./scales";

export interface Target {
  gateway: string;
  stream: string;
  state: string;
}

const policyRoute = ({ gateway, stream }: Target) => route`gateways/${gateway}/policies/${stream}`;

export async function targets(): Promise<Target[]> {
  const { gateways } = await json<Fleet>("status");
  return gateways
    .filter(takesOrders)
    .flatMap(({ id, state, streams }) =>
      streams.filter(({ active }) => active).map(({ name }) => ({ gateway: id, stream: name, state })),
    );
}

/** The stream's own policy with the playground's merging. `strangers` are measures that the stream has not sent. */
export async function blend(relay: Relay, { report }: Outcome, target: Target) {
  const running = await (await request(policyRoute(target))).text();
  const query = async (sql: string) =>
    (await json<{ rows: string[][] }>("query", { method: "POST", body: { sql } })).rows.map(([name]) => name);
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
    strangers: numeric.map(({ name }) => name).filter((name) => hasTable && !columns.includes(name)),
  };
}

/** Gives the version that the gateway will report once it runs the policy. */
export async function order(target: Target, policy: string): Promise<number> {
  return (await json<{ version: number }>(policyRoute(target), { method: "PUT", body: policy })).version;
}

/** Whether the gateway runs that version yet. Throws its reason if it has refused. */
export async function isRunning(target: Target, version: number): Promise<boolean> {
  const { gateways } = await json<Fleet>("status");
  const stream = gateways
    .find(({ id }) => id === target.gateway)
    ?.streams.find(({ name }) => name === target.stream);
  if (stream && stream.policy_version >= version) return true;
  if (stream?.policy_error) throw new Error(`${target.gateway} refused the policy: ${stream.policy_error}`);
  return false;
}
