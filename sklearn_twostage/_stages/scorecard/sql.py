"""Write a card as one SQL query. Only ``to_sql`` imports this module, since it needs sqlglot.

Names enter the syntax tree as identifiers or literals and are never parsed, so they stay text.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect

from ..._data.cells import is_missing
from ..._data.header import listing
from .card import Card, CardColumn, Condition, Tariff, Thresholds
from .cells import TRUTHS, spellings

Sql = Any  # a node of sqlglot's syntax tree

_OUTPUTS = ("next_purchase", "prediction")
#: The texts that the package reads as gaps. A float's NaN prints as one of them.
_GAPS = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat")
_COMPARISONS = {"<": exp.LT, "<=": exp.LTE, ">": exp.GT, ">=": exp.GTE}
#: These can leave the working columns out of ``SELECT *``. The others get them in a subquery.
_STAR_EXCEPT = ("bigquery", "clickhouse", "databricks", "duckdb", "snowflake")
#: These would paste each working column into all its uses, unless its subquery has a LIMIT.
_INLINING = ("postgres", "sqlite")
#: These replace ${...} by a setting, even inside quotes.
_SUBSTITUTING = ("databricks", "hive", "spark", "spark2")


def _literal(value: Any) -> Sql:
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e15):
        # Without an exponent it would be a decimal, which may convert to the next float.
        size = exp.Literal.number(repr(abs(value)) + "e0" * ("e" not in repr(value)))
        return exp.Neg(this=size) if value < 0 else size
    return exp.convert(int(value) if isinstance(value, float) else value)


def _case(branches: Iterable[tuple[Sql, Any]], default: Any = None) -> Sql:
    ifs = [exp.If(this=when, true=exp.convert(then)) for when, then in branches]
    if not ifs:
        return exp.cast(exp.null(), "text") if default is None else exp.convert(default)
    return exp.Case(ifs=ifs, default=None if default is None else exp.convert(default))


def _sum(terms: Sequence[Sql]) -> Sql:
    return reduce(lambda a, b: exp.Add(this=a, expression=b), terms or [exp.convert(0)])


def _strict(number: Sql, cell: Sql, name: str) -> Sql:
    """Make SQLite fail on a text such as "<5", as the others do. It would read 0.

    A query can't raise an error of its own there, but the one for a bad JSON path quotes the path.
    """
    is_number = exp.Anonymous(this="TYPEOF", expressions=[cell.copy()]).neq("text")
    problem = exp.convert(f"Column {name!r} must hold numbers or NULL, but has ")
    path = exp.DPipe(this=problem, expression=cell.copy())
    error = exp.Anonymous(this="JSON_EXTRACT", expressions=[exp.convert("{}"), path])
    return _case([(is_number.or_(number.eq(cell)), number)], error)


class _Query:
    """Builds layers of working columns, each of which reads those before it."""

    def __init__(self, card: Card, tariff: Tariff, dialect: str) -> None:
        self.card, self.tariff, self.dialect = card, tariff, dialect
        self.prefix = "card_"
        while any(column.name.lower().startswith(self.prefix) for column in card.columns):
            self.prefix += "_"

    def own(self, name: str) -> Sql:
        """A working column. None of the card's columns has its name."""
        return exp.column(f"{self.prefix}{name}_")

    def aliased(self, layer: Mapping[str, Sql]) -> list[Sql]:
        return [exp.Alias(this=sql, alias=self.own(name).this) for name, sql in layer.items()]

    def raw(self, name: str) -> Sql:
        return exp.Column(this=exp.Identifier(this=name, quoted=True), table=exp.to_identifier("t"))

    def text(self, column: CardColumn) -> Sql:
        text = exp.cast(self.raw(column.name), "text")
        if column.kind != "category":
            return exp.Trim(this=text)
        spaces: list[Sql] = [exp.Chr(expressions=[exp.convert(code)]) for code in (32, 9, 10, 13)]
        return exp.Trim(
            this=text, expression=reduce(lambda a, b: exp.DPipe(this=a, expression=b), spaces)
        )

    def is_filled(self, column: CardColumn) -> Sql:
        """True, or else false or NULL."""
        filled = exp.not_(exp.Lower(this=self.text(column)).isin(*_GAPS))
        words = list(filter(is_missing, column.categories))
        return exp.paren(exp.or_(filled, self.text(column).isin(*words))) if words else filled

    def cell(self, column: CardColumn) -> Sql:
        """Read a cell as Python does, whatever the column's type. A gap or NaN becomes NULL."""
        if column.kind == "category":
            return _case([(self.is_filled(column), self.text(column))])
        word = exp.Lower(this=self.text(column))
        # PostgreSQL refuses to cast a boolean to a float, even in a branch that is not taken.
        source = self.text(column) if self.dialect == "postgres" else self.raw(column.name)
        number = exp.cast(source, "double")
        if self.dialect == "sqlite":
            number = _strict(number, source, column.name)
        words = TRUTHS if column.kind == "boolean" else ("true", "false")
        truths = [(word.isin(*(x for x in words if TRUTHS[x] == k)), k) for k in (1, 0)]
        return _case([*truths, (self.is_filled(column), number)])

    def is_marked(self, name: str) -> Sql:
        return exp.Coalesce(
            this=self.cell(CardColumn(name, "boolean")), expressions=[exp.convert(0)]
        ).neq(0)

    def holds(self, condition: Condition) -> Sql:
        cell, column = self.own(f"cell{condition.column}"), self.card.columns[condition.column]
        if condition.op in _COMPARISONS:
            return _COMPARISONS[condition.op](this=cell, expression=_literal(condition.value))
        if condition.op in ("missing", "present"):
            test = cell.is_(exp.null())
        else:
            known = spellings(column.categories)
            test = cell.isin(*(text for text, code in known.items() if code in condition.value))
        return test if condition.op in ("missing", "in") else exp.not_(test)

    def bill(self, group: int, bought: Mapping[int, str]) -> Sql:
        """What a row will have spent once it buys a group."""
        own = (([g], price) for g, price in enumerate(self.tariff.prices))
        amounts = []
        for covered, amount in (*own, *self.tariff.fees):
            if group in covered:
                amounts.append(_literal(amount))
            elif marks := [self.is_marked(bought[g]) for g in covered if g in bought]:
                amounts.append(_case([(exp.or_(*marks), _literal(amount))], 0))
        return _sum(amounts)

    def cells(self, bought: Mapping[int, str], closed: Mapping[int, str | None]) -> dict[str, Sql]:
        """Read the table: the cells, the results in hand, and the tests that can't be ordered."""
        card = self.card
        layer = {f"cell{j}": self.cell(card.columns[j]) for j in sorted(card.used_columns)}
        for k, group in enumerate(card.order, 1):
            held = [self.is_filled(card.columns[j]) for j in card.groups[group].columns]
            barred = [self.is_marked(bought[group])] if group in bought else []
            held += barred if card.empty_is_result else []
            if group in closed:
                name = closed[group]
                barred.append(exp.true() if name is None else self.is_marked(name))
            if not self.tariff.affords(list({*card.order, *bought})):
                barred.append(self.bill(group, bought) > _literal(self.tariff.limit))
            layer[f"held{k}"] = _case([(exp.or_(*held), 1)], 0)
            layer[f"open{k}"] = _case([(exp.or_(*barred), 0)] if barred else [], 1)
        return layer

    def step(self) -> dict[str, Sql]:
        last = len(self.card.order)
        return {"step": _case([(self.own(f"held{k + 1}").eq(0), k) for k in range(last)], last)}

    def totals(self) -> dict[str, Sql]:
        lines = [
            (exp.and_(self.own("step") >= k, *map(self.holds, conditions)), points)
            for k, step in enumerate(self.card.steps)
            for conditions, points in [((), step.base), *step.rules]
        ]
        layer = {}
        for c in range(len(self.card.steps[0].base)):
            terms = [_case([(when.copy(), points[c])], 0) for when, points in lines if points[c]]
            layer[f"total{c}"] = _sum(terms)
        return layer

    def answer(self) -> dict[str, Sql]:
        """The position of the class that the row gets if it stops."""
        card, n = self.card, len(self.card.classes)
        if isinstance(first := card.steps[0].verdict, Thresholds):
            cuts = [step.verdict.answer_from for step in card.steps]  # type: ignore[union-attr]
            above = (
                self.own("step").eq(k).and_(self.own("total0") >= cut) for k, cut in enumerate(cuts)
            )
            return {"answer": _case([(exp.or_(*above), first.points_for)], 1 - first.points_for)}
        leads = (
            (
                exp.and_(
                    *(self.own(f"total{c}") >= self.own(f"total{d}") for d in range(c + 1, n))
                ),
                c,
            )
            for c in range(n - 1)
        )
        return {"answer": _case(leads, n - 1)}

    def stops(self, step: int) -> Sql:
        if isinstance(verdict := self.card.steps[step].verdict, Thresholds):
            ways = [] if verdict.stop_up_to is None else [self.own("total0") <= verdict.stop_up_to]
            ways += [] if verdict.stop_from is None else [self.own("total0") >= verdict.stop_from]
        else:
            classes = range(len(self.card.classes))
            ways = [
                exp.and_(
                    self.own("answer").eq(c),
                    *(
                        self.own(f"total{c}") - self.own(f"total{d}") >= lead
                        for d in classes
                        if d != c
                    ),
                )
                for c, lead in enumerate(verdict.stop_at_lead)
                if lead is not None
            ]
        return exp.or_(*ways) if ways else exp.false()

    def order(self) -> dict[str, Sql]:
        names = [self.card.groups[group].name for group in self.card.order]
        if not all(isinstance(name, int) for name in names):
            names = list(map(str, names))
        goes = (
            exp.and_(
                self.own("step").eq(k), self.own(f"open{k + 1}").eq(1), exp.not_(self.stops(k))
            )
            for k in range(len(names))
        )
        return {"order": _case(zip(goes, names, strict=True))}

    def outputs(self) -> list[Sql]:
        labels = _case(
            (self.own("answer").eq(c), label) for c, label in enumerate(self.card.classes)
        )
        return [self.own("order"), _case([(self.own("order").is_(exp.null()), labels)])]


def _table(table: str | Sequence[str]) -> Sql:
    parts = [table] if isinstance(table, str) else table
    is_valid = isinstance(parts, list | tuple) and 1 <= len(parts) <= 3
    if not is_valid or not all(isinstance(part, str) and part for part in parts):
        raise ValueError(f"table must be a name, or a tuple such as (schema, name), got {table!r}.")
    names = (exp.Identifier(this=part, quoted=True) for part in reversed(parts))
    alias = exp.TableAlias(this=exp.to_identifier("t"))
    return exp.Table(**dict(zip(("this", "db", "catalog"), names, strict=False)), alias=alias)


def to_sql(
    card: Card,
    tariff: Tariff,
    table: str | Sequence[str],
    dialect: str,
    bought: Mapping[int, str],
    closed: Mapping[int, str | None],
) -> str:
    """``bought`` and ``closed`` name a column of marks for some groups. None marks every row."""
    if not isinstance(dialect, str) or not dialect:
        raise ValueError(f"dialect must be a name such as 'postgres' or 'spark', got {dialect!r}.")
    dialect = {"postgresql": "postgres"}.get(dialect.lower(), dialect.lower())
    writer = Dialect.get_or_raise(dialect)
    if taken := [column.name for column in card.columns if column.name.lower() in _OUTPUTS]:
        raise ValueError(
            f"The query adds {listing(_OUTPUTS)}, but the table has {taken}. Rename it."
        )
    query = _Query(card, tariff, dialect)
    cells = query.cells(bought, closed) or {"none": exp.convert(0)}
    layers = [cells, query.step(), query.totals(), query.answer(), query.order()]
    is_flat = dialect in _STAR_EXCEPT
    inner = exp.select(*[exp.Star()] * is_flat, *query.aliased(cells))
    inner = inner.from_(_table(table)) if is_flat else inner
    for k, layer in enumerate(layers[1:]):
        inner = inner.limit(1) if dialect in _INLINING else inner
        inner = exp.select(exp.Star(), *query.aliased(layer)).from_(inner.subquery(f"s{k}"))
    outputs, source = query.outputs(), inner.subquery("card")
    if is_flat:
        working = [query.own(name) for layer in layers for name in layer]
        select = exp.select(exp.Star(except_=working)).from_(source)
    else:
        outputs = [exp.select(output).from_(source.copy()).subquery() for output in outputs]
        select = exp.select("t.*").from_(_table(table))
    named = (
        exp.Alias(this=sql, alias=exp.to_identifier(name))
        for sql, name in zip(outputs, _OUTPUTS, strict=True)
    )
    select = select.select(*named)
    texts = list(select.find_all(exp.Identifier, exp.Literal))
    for node in texts:
        if "\0" in node.name or ("${" in node.name and dialect in _SUBSTITUTING):
            raise ValueError(f"{dialect} can't take the name {node.name!r} as it is. Rename it.")
    # Some releases of sqlglot would indent the second line of a name.
    return select.sql(writer, pretty=not any("\n" in node.name for node in texts))
