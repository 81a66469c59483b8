"""Sums up activity rows. SQLite does all the work, since Python would hold up the event loop."""

import bisect
import itertools
import math

from launcher.activity import store
from launcher.activity.store import Query, Store
from launcher.chat import codec
from launcher.chat.types import Json
from launcher.quantities import timestamp

ROWS_IN_SESSIONS = 20_000
_SESSIONS = f"""
SELECT session, max(id) AS last_id, ts_created AS last, client, remote_ip, key,
    json_group_array(DISTINCT model_id) AS models, count(*) AS requests,
    total(resp_status_code >= 400 OR error_msg != '') AS failures,
    total(prompt) AS prompt_tokens, total(max(cache_tokens, 0)) AS cache_tokens,
    total(max(output_tokens, 0)) AS output_tokens, total(duration_ms) AS duration_ms,
    json_group_array(miss) FILTER (WHERE miss IS NOT NULL) AS misses
FROM (
    SELECT *, {store.noted("miss")} AS miss, {store.noted("key")} AS key,
        {store.own("session")} AS session, {store.own("client")} AS client,
        {store.own("remote_ip")} AS remote_ip, {store.own("prompt_tokens")} AS prompt
    FROM {{rows}} ORDER BY id DESC LIMIT {ROWS_IN_SESSIONS}
)
WHERE session IS NOT NULL GROUP BY session, key ORDER BY last_id DESC LIMIT ?
"""


def totals(rows: Store, query: Query) -> Json:
    kinds = ("input_tokens", "output_tokens", "cache_tokens")
    sums = ", ".join(f"total(max({kind}, 0))" for kind in kinds)
    figures = rows.select(f"SELECT count(*), {sums} FROM {{rows}}", query).fetchone()
    names = (f"total_{kind}" for kind in ("requests", *kinds))
    return {
        **dict(zip(names, map(int, figures), strict=True)),
        "prompt_histogram": _histogram(rows, query, "prompt_per_second", "1"),
        "gen_histogram": _histogram(rows, query, "tokens_per_second", "output_tokens != 1"),
    }


def sessions(rows: Store, query: Query) -> list[Json]:
    """Describes the sessions among the latest rows, from the one that was last active."""
    found = rows.select(_SESSIONS, query, query.limit)
    names = [column[0] for column in found.description]
    described = [dict(zip(names, row, strict=True)) for row in found]
    for each in described:
        each |= {name: int(it) for name, it in each.items() if isinstance(it, float)}
        each |= {name: codec.loads(each[name]) for name in ("models", "misses")}
        each["last"] = timestamp(each["last"])
    return described


def _histogram(rows: Store, query: Query, column: str, condition: str) -> Json | None:
    known = (
        f"SELECT {column} AS speed FROM {{rows}} WHERE {condition} AND speed BETWEEN 1e-9 AND 1e15"
    )
    rows.select(f"CREATE TEMP TABLE speeds AS {known} ORDER BY speed", query)

    def at(rank: int) -> float:
        return float(rows.execute("SELECT speed FROM speeds WHERE rowid = ?", rank).fetchone()[0])

    try:
        if not (count := rows.execute("SELECT max(rowid) FROM speeds").fetchone()[0]):
            return None
        low, high, ranks = at(1), at(count), range(1, count + 1)
        bins = min(max(math.ceil(math.log2(count)) + 1, 5), 20) if high > low else 1
        width = (high - low) / bins
        edges = (bisect.bisect_left(ranks, low + width * it, key=at) for it in range(1, bins))
        return {
            "bins": [end - start for start, end in itertools.pairwise([0, *edges, count])],
            "min": low,
            "max": high,
            "binSize": width,
            **{f"p{it}": at(math.ceil(count * it / 100)) for it in (50, 95, 99)},
        }
    finally:
        rows.execute("DROP TABLE speeds")
