/** Quotes names and values for SQL. They may come from devices, so they are not trusted. */

/** Returns a name in double quotes, which is safe whatever words the dialect reserves. */
export function quoted(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

/** The keywords that would be misread where the name of a column or table is expected. */
const RESERVED = new Set(
  `all and any array as asc between both by case cast ceil collate convert cross current_catalog current_date
  current_time current_timestamp current_user default desc distinct else end except exists extract false fetch floor
  for from full group having ilike in inner intersect interval into is join lateral left like limit localtime
  localtimestamp match natural not null offset on only or order outer overlay position prior qualify returning right
  select session_user some struct substring table then top trim true union unnest user using values when where window
  with`.split(/\s+/),
);

/** Returns a name that is quoted only if it has to be, for SQL that people read. */
export function identifier(name: string): string {
  return /^[a-z_][a-z0-9_]*$/.test(name) && !RESERVED.has(name) ? name : quoted(name);
}

export function literal(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}

export function instant(time: number): string {
  return literal(new Date(time).toISOString());
}
