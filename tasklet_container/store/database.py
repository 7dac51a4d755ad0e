"""What the queries need from a database. All that differs between the two is behind this class."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from ..model.errors import Unavailable

Row = tuple[Any, ...]
T = TypeVar("T")


class StoreError(Unavailable):
    """The store is locked, full, damaged or out of reach."""


class StoreAway(StoreError):
    """The store is locked or out of reach, which may pass by itself."""


class CommitUnknown(StoreAway):
    """The store failed during a commit, which may or may not have taken effect."""


class NeedsExclusive(StoreAway):
    """A concurrent transaction has met work that it may not do. It must run again as the only writer."""


class Database(ABC):
    """One connection, used by one thread at a time.

    Queries are in the SQL that both databases share, with `?` parameters and three extensions:

    - `x IN [?]` tests against a list of numbers, which is passed as `ids(...)`.
    - `x IN [SELECT ...]` runs its subquery first, and then looks up each result.
    - `UNLESS TAKEN` ends a SELECT of rows to change. In a concurrent transaction it locks them, and leaves
      out those that another has locked. In an exclusive one it means nothing.

    Some expressions change no value, and are there to steer both planners to the right index:

    - `x + 0`, or `x || ''` for text, keeps them from using an index on x.
    - `x + 0 * job = ?` ties the test of x to the rows of `r`, which has the column `job`. That keeps them
      from starting with the large table, to search it for x.
    - `a CROSS JOIN b` makes SQLite read a first.

    A write transaction is exclusive, unless it is begun as concurrent. Concurrent ones run beside each other,
    but never beside an exclusive one. `writer.py` says what they may do.
    """

    #: Whether other nodes may use the store too.
    shared: bool
    #: For messages; it holds no password.
    label: str
    #: SQL for the database's own time, or NULL where the node's clock serves.
    clock: str
    #: The schema's type names, in this database's words.
    types: dict[str, str]
    #: Whether the open transaction is a concurrent one.
    is_concurrent = False
    #: Whether the latest transaction did something that only an exclusive one may.
    has_needed_exclusive = False
    #: What `gather` has put off: the rows, their columns, the statement and its parameters.
    _gathered: tuple[list[Row], str, str, tuple[Any, ...]] | None = None

    @abstractmethod
    def run(self, sql: str, *parameters: Any) -> list[Row]: ...

    @abstractmethod
    def each(self, columns: str, rows: Sequence[Row], sql: str, *parameters: Any) -> list[Row]:
        """Run `sql` with `rows` as the table `r`. `columns` reads `"id INT, name TEXT"`."""

    def gather(self, columns: str, rows: list[Row], sql: str, *parameters: Any) -> None:
        """Like `each`, for an INSERT. Consecutive calls that differ only in their rows become one statement.

        The values must have been checked, because a refusal may only be raised by a later statement.
        """
        if self._gathered and self._gathered[1:] == (columns, sql, parameters):
            self._gathered[0].extend(rows)
        else:
            self._run_gathered()
            self._gathered = [*rows], columns, sql, parameters

    def _run_gathered(self) -> None:
        """Must be called before any other statement runs."""
        if self._gathered:
            (rows, columns, sql, parameters), self._gathered = self._gathered, None
            self.each(columns, rows, sql, *parameters)

    def run_soon(self, sql: str, *parameters: Any) -> list[Row]:
        """Like `run`, but it may travel with the next query or the commit. Until then, the list is empty."""
        return self.run(sql, *parameters)

    @abstractmethod
    def ids(self, ids: Collection[int]) -> str:
        """The parameter for `IN [?]`."""

    @abstractmethod
    def newest_ids(self, key: str) -> str:
        """SQL that ends a WHERE clause, for an index whose last two columns are `key` and id.

        It picks the rows whose key is `r`'s and whose id lies between `r.above` and `r.below`, newest first.
        """

    @abstractmethod
    def begin(self) -> None:
        """Start a transaction as the store's only writer."""

    def begin_with(self, first_reads: Callable[[], T], is_concurrent: bool = False) -> T:
        """`begin` and the transaction's first query, in one round trip where there is a server."""
        self.begin()
        return first_reads()

    def require_exclusive(self) -> None:
        """Call this before reading or writing anything that a concurrent transaction could get wrong."""
        self.has_needed_exclusive = True
        if self.is_concurrent:
            raise NeedsExclusive("The store must be locked for this")

    def draw_ids(self, n: int, at_once: bool = False) -> list[Row]:
        """Ids for a concurrent transaction's new jobs. Unless `at_once`, they come as from `run_soon`."""
        return []

    def draw_later_ids_above(self, last_id: int) -> None:
        """For an exclusive transaction, which numbers its jobs by itself."""
        return

    def make_id_sequence(self) -> None:
        return

    @abstractmethod
    def begin_reading(self) -> None:
        """Start a transaction that sees one moment."""

    @abstractmethod
    def commit(self, sync: bool = False, notify: bool = False) -> None:
        """`notify` tells the other nodes to look.

        Without `sync`, a power loss may take the commit back, but only one that also ends every run.
        """

    def sync(self) -> None:
        """Put all that any connection has committed on disk. A shared store's commits already are."""
        return

    @abstractmethod
    def rollback(self) -> None: ...

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def reclaim(self) -> bool:
        """Give a little free space back to the disk. True while there is more."""

    @abstractmethod
    def size(self) -> int:
        """In bytes."""

    def copy_as_file(self, path: str) -> bool:
        """Write one moment of the store to a new SQLite file. False where this database cannot."""
        return False

    @abstractmethod
    def close(self) -> None: ...

    def look_after(self) -> None:
        """Begin any upkeep that the database needs in the background, until this connection is closed."""
        return

    def listen(self, on_change: Callable[[], None], on_entry: Callable[[], None]) -> None:
        """Call back, from any thread, when another node has written, or an application has enqueued."""
        return

    def make_room(self) -> None:
        """Within a write transaction: claim the disk space that later commits will write to."""
        return

    def shortage(self) -> str | None:
        """Why larger writes will fail, although a small one got through."""
        return None

    @property
    def round_trip(self) -> float:
        """Seconds to the server and back, at best."""
        return 0.0

    def is_under_way(self, transaction: str) -> bool:
        """Whether an application's transaction, given by its id, has yet to commit or roll back."""
        return False

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.run(sql, *parameters)
        return rows[0][0] if rows else None

    def column(self, sql: str, *parameters: Any) -> list[Any]:
        return [row[0] for row in self.run(sql, *parameters)]


def open_database(address: str) -> Database:
    """`address` is a PostgreSQL URL or a SQLite file."""
    if address.startswith(("postgresql://", "postgres://")):
        try:
            from .postgres import Postgres
        except ImportError as error:
            raise StoreError(
                f"A PostgreSQL store needs the postgres extra of tasklet-container installed ({error})"
            ) from None
        return Postgres(address)
    from .sqlite import Sqlite

    return Sqlite(address)
