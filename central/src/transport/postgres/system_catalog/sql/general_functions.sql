-- PostgreSQL's general functions as expressions of SQLite. An entry reads `names(arguments) result = expression`.
--
-- An argument is cast to its type, unless that is `any`. One marked `?` is NULL if it is left out, and one marked
-- `...` may be repeated. Arguments of the type `same` are brought to one type. The result may be `same` as the
-- first argument, an array of that (`same[]`) or its `element`. A `setof` function gives its rows as an array.
--
-- In the expression, $1 is the first argument and $* is all of them. An aggregate or a window function puts its
-- FILTER and OVER clauses at $over. An array is JSON text. builtins.rs has the functions that SQLite lacks,
-- among them `fail`, which takes an SQLSTATE and a message.

-- Choices.
coalesce(same...) same = coalesce($*, NULL);
nullif(same, same) same = nullif($1, $2);
greatest(same...) same = (SELECT max(value) FROM json_each(json_array($*)));
least(same...) same = (SELECT min(value) FROM json_each(json_array($*)));

-- Numbers and time.
abs(same) same = abs($1);
mod(same, same) same = ($1 % $2);
now|current_timestamp() timestamptz = strftime('%Y-%m-%d %H:%M:%f+00');

-- Text.
lower(text) text = unicode_lower($1);
upper(text) text = unicode_upper($1);
length|char_length|character_length(text) int4 = length($1);
octet_length(text) int4 = octet_length($1);
concat(text...) text = concat($*);
btrim(text, text?) text = trim($1, short(coalesce($2, ' ')));
ltrim(text, text?) text = ltrim($1, short(coalesce($2, ' ')));
rtrim(text, text?) text = rtrim($1, short(coalesce($2, ' ')));
strpos(text, text) int4 = instr($1, short($2));
starts_with(text, text) bool = (substr($1, 1, length($2)) = $2);
substr|substring(text, int4) text = substr($1, max($2, 1));
substr|substring(text, int4, int4) text = substr($1, max($2, 1), max($3 + min($2, 1) - 1, 0));
left(text, int4) text = substr($1, 1, iif($2 < 0, max(length($1) + $2, 0), $2));
right(text, int4) text = substr($1, iif($2 < 0, 1 - $2, max(length($1) - $2, 0) + 1));
replace(text, text, text) text = bounded_replace($1, $2, $3);
split_part(text, text, int4) text =
    iif($1 || $2 || $3 IS NULL, NULL, coalesce(string_to_array($1, $2) ->> ($3 - ($3 > 0)), ''));
chr(int4) text = char($1);
quote_ident(text) text = quote_ident($1);
quote_literal(text) text = ('''' || replace($1, '''', '''''') || '''');
parse_ident(text, bool?) text[] = parse_ident($1);
format(text, text...) text = format_text($*);
json_build_object(any...) json = json_object($*);

-- Arrays, which have one dimension and start at 1.
string_to_array(text, text) text[] = string_to_array($1, $2);
array_to_string(any, text) text = array_to_string($1, $2);
array_length|array_upper(any, int4) int4 = iif($2 = 1, nullif(json_array_length($1), 0), NULL);
array_lower(any, int4) int4 = iif($2 = 1 AND json_array_length($1) > 0, 1, NULL);
cardinality(any) int4 = json_array_length($1);
array_position(any, any) int4 = (SELECT min(key) + 1 FROM json_each($1) WHERE value IS $2);
array_cat(same, same) same = coalesce(array_cat($1, $2), $1, $2);
arraycontains(same, same) bool = iif($1 IS NULL OR $2 IS NULL, NULL,
    NOT EXISTS (SELECT value FROM json_each($2) EXCEPT SELECT value FROM json_each($1)));
arrayoverlap(same, same) bool = iif($1 IS NULL OR $2 IS NULL, NULL,
    EXISTS (SELECT value FROM json_each($2) INTERSECT SELECT value FROM json_each($1)));
unnest(any) setof element = $1;
generate_series(int4, int4) setof int4 = series($1, $2, 1);
generate_series(int4, int4, int4) setof int4 = series($1, $2, $3);
generate_subscripts(any, int4) setof int4 = series(1, iif($2 = 1, json_array_length($1), 0), 1);
_pg_expandarray(any) setof record = (SELECT json_group_array(json_array(value, key + 1)) FROM json_each($1));

-- Aggregates and window functions.
count(any...) int8 = count($*) $over;
min(same) same = min($*) $over;
max(same) same = max($*) $over;
sum(same) same = sum($*) $over;
avg(float8) float8 = avg($*) $over;
bool_and|every(bool) bool = min($*) $over;
bool_or(bool) bool = max($*) $over;
string_agg(text, text) text = group_concat($*) $over;
array_agg(same) same[] = nullif(json_group_array($*) $over, '[]');
row_number() int8 = row_number() $over;
rank() int8 = rank() $over;
dense_rank() int8 = dense_rank() $over;
