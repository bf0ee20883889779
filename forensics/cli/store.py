"""The `store` command."""

import click

from forensics.cli.options import command, format_option, reveal_option, settings_option
from forensics.cli.output import print_json, say, table, warn
from forensics.config.settings import Settings
from forensics.core.times import show_time
from forensics.core.values import preview
from forensics.core.wording import count
from forensics.output.store import store_json
from forensics.scan.long_term import StorePage, browse_store

_ROWS = 50


@command(example="forensics store memories.db users.u-17")
@click.argument("source")
@click.argument("namespace", default="")
@click.option("--contains", metavar="TEXT", default="", help="Only items with this in their namespace, key or value.")
@click.option("--limit", type=click.IntRange(0), help=f"The most items to show. [default: {_ROWS}, or all in JSON]")
@click.option("--offset", type=click.IntRange(0), default=0, help="Skip this many items first.")
@click.option("--expired", is_flag=True, help="Also show items that have expired and are not swept yet.")
@settings_option
@reveal_option
@format_option()
def store(
    source: str,
    namespace: str,
    contains: str,
    limit: int | None,
    offset: int,
    expired: bool,
    settings: str,
    reveal: bool,
    form: str,
) -> None:
    """Browse the long-term store: what the agent remembers between threads."""
    loaded = Settings.load(settings)
    page = browse_store(
        source,
        namespace=namespace,
        contains=contains,
        limit=_ROWS if limit is None and form == "text" else limit,
        offset=offset,
        reveal=reveal,
        expired=expired,
        timeout_seconds=loaded.statement_timeout_seconds,
        servers=loaded.servers,
    )
    if form == "json":
        print_json(store_json(page))
    elif page.total:
        _print_page(page)
    elif not page.expired:
        say(
            "No item matches. Leave out the namespace and the text to see all."
            if namespace or contains
            else "The store is empty."
        )
    if page.expired:
        warn(f"Left out {count(page.expired, 'expired item')}, which --expired shows.")
    if offset + len(page.items) < page.total:
        warn(f"Showing {len(page.items):,} of {count(page.total, 'item')}. Name a namespace, or use --offset.")


def _print_page(page: StorePage) -> None:
    if page.namespaces:
        table(["NAMESPACE", "ITEMS"], ((".".join(space.namespace), space.items) for space in page.namespaces[:_ROWS]))
        say(f"and {len(page.namespaces) - _ROWS:,} more\n" if page.namespaces[_ROWS:] else "")
    rows = (
        (
            ".".join(item.namespace),
            item.key,
            show_time(item.updated_at),
            show_time(item.expires_at) if item.expires_at else "",
            preview(item.value, 80),
        )
        for item in page.items
    )
    table(["NAMESPACE", "KEY", "UPDATED (UTC)", "EXPIRES", "VALUE"], rows)
