/** The form that sets or removes a byte budget: one gateway's own, or the pool that the others share. */

import { useState } from "preact/hooks";

import { request } from "../../shared/api";
import type { BudgetRequest } from "../../shared/apiTypes";
import { Form } from "../Form";
import { useAction } from "../hooks";

interface BudgetFormProps {
  /** The budget's name in labels, such as "the pool". */
  subject: string;
  path: string;
  current: string | undefined;
  /** What the user should know before removing it. */
  caution?: string;
  onChange?: () => void;
}

export function BudgetForm({ subject, path, current = "", caution = "", onChange }: BudgetFormProps) {
  // A draft is an edit of the value `of`. It is discarded when central reports another value.
  const [draft, setDraft] = useState<{ of: string; text: string }>();
  if (draft && draft.of !== current) setDraft(undefined);
  const text = draft?.text ?? current;
  const action = useAction(text);
  const send = (budget: string | undefined) =>
    action.run(async () => {
      await request(
        path,
        budget === undefined
          ? { method: "DELETE" }
          : { method: "PUT", body: { budget } satisfies BudgetRequest },
      );
      onChange?.();
      return null;
    });
  return (
    <Form class="budget-form" onSubmit={() => send(text.trim())}>
      <div class="entry">
        <input
          aria-label={`Size of ${subject}`}
          placeholder="Not set"
          required
          autocomplete="off"
          autocapitalize="off"
          value={text}
          onInput={(event) => setDraft({ of: current, text: event.currentTarget.value })}
        />
        <button aria-label={`Set ${subject}`} disabled={action.busy || [current, ""].includes(text.trim())}>
          Set
        </button>
        <button
          type="button"
          class="quiet"
          aria-label={`Remove ${subject}`}
          disabled={action.busy || current === ""}
          onClick={() => confirm(`Remove ${subject}? ${caution}`.trim()) && send(undefined)}
        >
          Remove
        </button>
      </div>
      {action.outcome}
    </Form>
  );
}
