import { dateTime } from "../shared/format";
import { type Fate, type Missing, fateOf } from "../shared/status";
import { Badge, type Tone } from "../shared/ui";

const MOST = 50;

const TONES: Record<Fate, Tone> = { outstanding: "info", thinned: "warn", unobserved: "warn", lost: "bad" };

export function MissingList({ missing }: { missing: readonly Missing[] }) {
  const at = (word: string, time: string | null) =>
    time === null ? "" : ` ${word} ${dateTime(Date.parse(time))}`;
  return (
    <ul class="notes small">
      {missing.slice(0, MOST).map((each) => (
        <li>
          <Badge tone={TONES[fateOf(each)]}>{fateOf(each)}</Badge> {each.stream} at {each.gateway}
          {at("from", each.from)}
          {at("to", each.to)}: {each.cause}
        </li>
      ))}
      {missing.length > MOST && <li>and {missing.length - MOST} more</li>}
    </ul>
  );
}
