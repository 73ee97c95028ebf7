/** Edits a stream's policy, the TOML that says how it is compressed, and sends it to gateways or pins it. */

import { useState } from "preact/hooks";

import { json, request, route } from "../../shared/api";
import type { Ordered, StreamStatus } from "../../shared/apiTypes";
import { plural } from "../../shared/format";
import { loadStream } from "../../shared/streams";
import { Badge, Card, Notice } from "../../shared/ui";
import { Loaded, useAction, useLoad } from "../hooks";
import { Steered } from "../Steered";
import { useTabStorage } from "../useTabStorage";
import { orderEach } from "./orders";
import {
  type OwnOrder,
  type PolicyState,
  type Versioned,
  latestVersion,
  overwriteWarning,
  policyState,
} from "./policyState";

export interface Target {
  gateway: string;
  stream: StreamStatus;
}

/** Neither a gateway's id nor a stream's name can hold a slash. */
export function keyOf({ gateway, stream }: Target): string {
  return `${gateway}/${stream.name}`;
}

interface PolicyEditorProps {
  target: Target;
  /** The streams of this name at all gateways, `target` included. */
  peers: Target[];
  draft: Versioned | undefined;
  onDraft: (draft: Versioned | undefined) => void;
  admin: boolean;
}

export function PolicyEditor(props: PolicyEditorProps) {
  const { gateway, stream } = props.target;
  const running = useLoad(
    "policy",
    async (signal): Promise<Versioned> => {
      const response = await request(route`gateways/${gateway}/policies/${stream.name}`, { signal });
      return { version: stream.policy_version, text: await response.text() };
    },
    `${stream.policy_version} ${stream.frames}`,
  );
  return (
    <Card title={`Policy of ${stream.name} at ${gateway}`}>
      <Steered gateway={gateway} stream={stream} />
      <Loaded from={running}>{(policy) => <Editing {...props} running={policy} />}</Loaded>
    </Card>
  );
}

function Editing({
  target,
  peers,
  draft,
  onDraft,
  admin,
  running,
}: PolicyEditorProps & { running: Versioned }) {
  const [ownOrders, setOwnOrder] = useTabStorage<OwnOrder>("weir.policy-orders");
  const ownOrder = ownOrders[keyOf(target)];
  // The live status takes up to a second to show an order that central has accepted.
  const [accepted, setAccepted] = useState(0);
  const stream =
    accepted > latestVersion(target.stream)
      ? { ...target.stream, wanted_policy_version: accepted, policy_error: null }
      : target.stream;
  const { base, order } = policyState(stream, running, ownOrder);
  const shown = draft ?? base;
  const warning = overwriteWarning(stream, shown.version, ownOrder);

  const [everywhere, setEverywhere] = useState(false);
  const gateways = everywhere ? peers.map(({ gateway }) => gateway) : [target.gateway];
  const path = (gateway: string) => route`gateways/${gateway}/policies/${stream.name}`;
  const action = useAction(`${everywhere} ${shown.text}`);

  /** Orders a text or, with none, a return to the config file. */
  const send = (text: string | undefined) =>
    action.run(async () => {
      const current = (await loadStream(target.gateway, stream.name)) ?? stream;
      const overwritten = overwriteWarning(current, shown.version, ownOrder);
      const where = everywhere ? plural(gateways.length, "gateway") : target.gateway;
      const question =
        text === undefined
          ? `Return ${stream.name} at ${where} to the config file? The policy from central and any draft are dropped.`
          : `Replace the policy of ${stream.name} at ${where}, and any that is pending?`;
      const isRoutine = text !== undefined && !everywhere && overwritten === undefined;
      if (!isRoutine && !confirm(`${overwritten ?? ""} ${question}`.trim())) return null;
      await orderEach(gateways, async (gateway) => {
        const { version } = await json<Ordered>(path(gateway), {
          method: text === undefined ? "DELETE" : "PUT",
          body: text,
        });
        setOwnOrder(keyOf({ gateway, stream }), { version, text });
        if (gateway === target.gateway) setAccepted(version);
      });
      onDraft(undefined);
      return null;
    });
  const pin = (pinned: boolean) =>
    action.run(async () => {
      await orderEach(gateways, (id) => request(`${path(id)}/pin`, { method: pinned ? "PUT" : "DELETE" }));
      return null;
    });

  return (
    <>
      {order && <OrderNotice order={order} error={stream.policy_error} />}
      {draft && warning !== undefined && (
        <Notice tone="warn">{warning} Applying the draft replaces it.</Notice>
      )}
      {shown.text !== running.text && <Reference title="What the gateway runs" text={running.text} />}
      {draft && order?.own?.text !== undefined && (
        <Reference title={`What was ordered as version ${order.version}`} text={order.own.text} />
      )}
      <div class="row spread">
        {draft ? (
          <Badge tone="warn">Draft, not applied</Badge>
        ) : order?.own?.text === undefined ? (
          <Badge>Running</Badge>
        ) : (
          <Badge tone="info">Ordered, not running</Badge>
        )}
        {draft && (
          <button class="quiet slim" onClick={() => onDraft(undefined)}>
            Discard the draft
          </button>
        )}
      </div>
      <textarea
        aria-label="Policy"
        rows={16}
        spellcheck={false}
        autocapitalize="off"
        readOnly={!admin || action.busy}
        value={shown.text}
        onInput={({ currentTarget: { value: text } }) =>
          onDraft(text === base.text ? undefined : { version: shown.version, text })
        }
      />
      {admin && (
        <div class="row">
          <button
            class="primary"
            disabled={action.busy || (!everywhere && !draft && !order)}
            onClick={() => send(shown.text)}
          >
            Apply
          </button>
          <button
            disabled={action.busy || (!everywhere && stream.wanted_policy_version === 0)}
            onClick={() => send(undefined)}
          >
            Return to the config file
          </button>
          <button
            disabled={action.busy}
            title="The controller leaves a pinned policy's period and tolerances alone"
            onClick={() => pin(!stream.pinned)}
          >
            {stream.pinned ? "Unpin" : "Pin"}
          </button>
          {peers.length > 1 && (
            <label>
              <input
                type="checkbox"
                checked={everywhere}
                onChange={(event) => setEverywhere(event.currentTarget.checked)}
              />{" "}
              On all {peers.length} gateways with this stream
            </label>
          )}
        </div>
      )}
      {action.outcome}
    </>
  );
}

function OrderNotice({
  order: { version, own },
  error,
}: {
  order: NonNullable<PolicyState["order"]>;
  error: string | null;
}) {
  if (error !== null)
    return (
      <Notice tone="bad">
        The gateway refused version {version}: {error}
      </Notice>
    );
  return (
    <Notice tone="info">
      Version {version} is pending. The gateway takes it up at its next cut, or when it is back online.
      {!own && " It was ordered elsewhere, so its text cannot be shown."}
      {own && own.text === undefined && " It returns the stream to the config file."}
    </Notice>
  );
}

/** A text to compare with the one in the editor. */
function Reference({ title, text }: { title: string; text: string }) {
  return (
    <details>
      <summary class="muted">{title}</summary>
      <pre>{text}</pre>
    </details>
  );
}
