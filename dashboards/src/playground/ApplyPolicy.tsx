/** Sends the playground's policy to a real gateway through central, after showing exactly what will be sent. */

import { useCallback, useEffect, useRef, useState } from "preact/hooks";

import { ApiError, messageOf, setToken } from "../shared/api";
import { Choice, Empty, Field, Notice, Select, type Tone } from "../shared/ui";
import { type Target, mergeWithRunningPolicy, order, progressOf, targets } from "./central";
import type { Outcome, Relay } from "./relay/client";
import { useLatest } from "./useLatest";

/** `make playground` marks its copy of the page, which has no API beside it. */
export const HAS_CENTRAL = !("standalone" in document.documentElement.dataset);

const POLL_INTERVAL_MS = 1000;

interface Verdict {
  tone: Tone;
  text: string;
}

export function ApplyPolicy({
  relay,
  outcome,
  onClose,
}: {
  relay: Relay;
  outcome: Outcome;
  onClose: () => void;
}) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  const [needsToken, setNeedsToken] = useState(false);
  const guarded = useCallback(
    <T,>(call: Promise<T>) =>
      call.catch((error: unknown) => {
        if (error instanceof ApiError && [401, 403].includes(error.status)) setNeedsToken(true);
        throw error;
      }),
    [],
  );
  const [listTargets, setListTargets] = useState(() => () => guarded(targets()));
  const fleet = useLatest(listTargets);

  const [chosen, setChosen] = useState<string>();
  const [scope, setScope] = useState<"merging" | "whole">("merging");
  const all = fleet.value ?? [];
  const key = ({ gateway, stream }: Target) => `${gateway}/${stream}`;
  const target =
    all.find((other) => key(other) === chosen) ??
    all.find(({ stream }) => stream === outcome.report.stream) ??
    all[0];
  const preview = useLatest(
    useCallback(async () => {
      if (scope === "whole") return { policy: outcome.policy, unknownMeasures: [] };
      return target && guarded(mergeWithRunningPolicy(relay, outcome, target));
    }, [relay, outcome, target, scope, guarded]),
  );
  const policy = preview.busy || preview.error ? undefined : preview.value?.policy;

  // A verdict is about one stream and one choice of what to send, and is shown only beside those.
  const subject = target && `${key(target)} ${scope}`;
  const [verdicts, setVerdicts] = useState<Record<string, Verdict | undefined>>({});
  const verdict = subject === undefined ? undefined : verdicts[subject];
  const apply = async (to: Target, text: string, about: string) => {
    const say = (said: Verdict) => setVerdicts((before) => ({ ...before, [about]: said }));
    setVerdicts({ [about]: { tone: "info", text: "Sending…" } });
    try {
      const version = await guarded(order(to, text));
      const when = to.state === "online" ? "at its next cut" : "when it connects";
      say({ tone: "info", text: `Ordered. ${to.gateway} takes it up ${when}; you may close this.` });
      let progress = await progressOf(to, version);
      while (progress === "pending" && dialog.current?.open) {
        await new Promise((go) => setTimeout(go, POLL_INTERVAL_MS));
        progress = await progressOf(to, version);
      }
      if (progress === "running")
        say({ tone: "good", text: `${to.gateway} runs version ${version} of ${to.stream}.` });
      if (progress === "replaced")
        say({ tone: "warn", text: `Replaced: a later order has taken the place of version ${version}.` });
    } catch (failure) {
      say({ tone: "bad", text: messageOf(failure) });
    }
  };
  const error = fleet.error ?? preview.error;

  return (
    <dialog ref={dialog} class="card" aria-label="Apply to a stream" onClose={onClose}>
      <header>
        <h2>Apply to a stream</h2>
      </header>
      <div class="stack">
        {error && <Notice tone="bad">{error}</Notice>}
        {fleet.value?.length === 0 && (
          <Empty title="No streams yet">A stream appears once its gateway has connected.</Empty>
        )}
        {target && (
          <div class="row fields">
            <Select
              label="Stream"
              options={all.map(
                (other) => [key(other), `${other.stream} at ${other.gateway} (${other.state})`] as const,
              )}
              value={key(target)}
              onChange={setChosen}
            />
            <Choice
              label="What to apply"
              options={[
                ["merging", "Only the merging"],
                ["whole", "The whole policy"],
              ]}
              value={scope}
              onChange={setScope}
            />
          </div>
        )}
        {target && policy && (
          <>
            <p class="muted small">
              {scope === "merging"
                ? "The stream keeps its own policy, with the playground's tolerances, period and detail:"
                : "This replaces the stream's policy. Its name and topic must be the stream's own:"}
            </p>
            <pre class="preview">{policy}</pre>
            {preview.value && preview.value.unknownMeasures.length > 0 && (
              <Notice tone="warn">
                The stream has sent no measure named {preview.value.unknownMeasures.join(", ")}.
              </Notice>
            )}
          </>
        )}
        {verdict && <Notice tone={verdict.tone}>{verdict.text}</Notice>}
        {needsToken && (
          <TokenForm
            onToken={(token) => {
              setToken(token);
              setNeedsToken(false);
              setVerdicts({});
              setListTargets(() => () => guarded(targets()));
            }}
          />
        )}
        <div class="row">
          <button
            class="primary"
            disabled={!target || !policy || verdict?.tone === "info"}
            onClick={() => {
              if (target && policy && subject) void apply(target, policy, subject);
            }}
          >
            Apply
          </button>
          <button onClick={() => dialog.current?.close()}>Close</button>
        </div>
      </div>
    </dialog>
  );
}

function TokenForm({ onToken }: { onToken: (token: string) => void }) {
  const [token, set] = useState("");
  return (
    <form
      class="row fields"
      onSubmit={(event) => {
        event.preventDefault();
        onToken(token.trim());
      }}
    >
      <Field label="Admin token">
        <input type="password" required value={token} onInput={(event) => set(event.currentTarget.value)} />
      </Field>
      <button>Sign in</button>
    </form>
  );
}
