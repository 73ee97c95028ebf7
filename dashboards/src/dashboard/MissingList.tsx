/** Lists the time ranges whose readings are outstanding or lost, each with its cause. */

import type { Missing } from "../shared/apiTypes";
import { type MissingStatus, missingStatusOf } from "../shared/status";
import { Badge, type Tone } from "../shared/ui";
import { Sentence, Time } from "../shared/zone";

const MAX_LISTED = 50;

const TONES: Record<MissingStatus, Tone> = {
  outstanding: "info",
  thinned: "warn",
  unobserved: "warn",
  lost: "bad",
};

export function MissingList({ missing }: { missing: readonly Missing[] }) {
  const at = (word: string, time: string | null) =>
    time !== null && (
      <>
        {" "}
        {word} <Time at={time} />
      </>
    );
  return (
    <ul class="notes small">
      {missing.slice(0, MAX_LISTED).map((each) => (
        <li>
          <Badge tone={TONES[missingStatusOf(each)]}>{missingStatusOf(each)}</Badge> {each.stream} at{" "}
          {each.gateway}
          {at("from", each.from)}
          {at("to", each.to)}: <Sentence text={each.cause} />
        </li>
      ))}
      {missing.length > MAX_LISTED && <li>and {missing.length - MAX_LISTED} more</li>}
    </ul>
  );
}
