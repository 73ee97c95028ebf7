/** An editor for the policy's TOML, from which the policy can be saved or applied to a gateway. */

import { useEffect, useState } from "preact/hooks";

import { download } from "../shared/download";
import { Card } from "../shared/ui";
import { ApplyPolicy, HAS_CENTRAL } from "./ApplyPolicy";
import type { Source } from "./opening";
import type { Outcome } from "./relay/client";

const TYPING_PAUSE_MS = 600;

interface Props {
  source: Source;
  text: string;
  /** The result of running the text, which is absent if that failed. */
  outcome?: Outcome;
  busy: boolean;
  onEdit: (text: string) => void;
}

export function PolicyEditor({ source: { file, relay }, text, outcome, busy, onEdit }: Props) {
  /** What the user has typed, which is shown until the relay has run it. */
  const [draft, setDraft] = useState<{ text: string; sent?: boolean }>();
  const [applying, setApplying] = useState(false);
  useEffect(() => {
    if (draft?.sent && !busy) setDraft(undefined);
    if (!draft || draft.sent) return undefined;
    const timer = setTimeout(() => {
      setDraft({ ...draft, sent: true });
      onEdit(draft.text);
    }, TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [draft, busy, onEdit]);

  const ready = busy || draft ? undefined : outcome;
  const name = ready?.report.stream;
  const saveFrames = async () => download(`${name ?? ""}.frames`, new Blob([await relay.call("frames")]));

  return (
    <Card
      title="Policy"
      actions={
        <>
          <button disabled={!ready} onClick={() => download(`${name ?? ""}.toml`, new Blob([text]))}>
            Export TOML
          </button>
          {HAS_CENTRAL && (
            <button disabled={!ready} onClick={() => setApplying(true)}>
              Apply to a stream…
            </button>
          )}
        </>
      }
    >
      <textarea
        aria-label="Policy as TOML"
        rows={16}
        spellcheck={false}
        autocapitalize="off"
        value={draft?.text ?? text}
        onInput={(event) => setDraft({ text: event.currentTarget.value })}
      />
      <p class="muted small">
        Edit it here, or drop in a policy file. <code>weir simulate</code> gives the same figures for{" "}
        <button class="link" onClick={() => download(file.name, file)}>
          this data
        </button>
        , and the same{" "}
        <button class="link" disabled={!ready} onClick={() => void saveFrames()}>
          frames
        </button>
        .
      </p>
      {applying && outcome && (
        <ApplyPolicy relay={relay} outcome={outcome} onClose={() => setApplying(false)} />
      )}
    </Card>
  );
}
