"""These tables hold what suppliers send on paper, and the purchases that it is about."""

from dataclasses import replace
from datetime import date
from typing import Literal

from complexmcp.authoring import InitialState, Lifecycle, Record, Row, table
from servers_sim.erp import Product, products
from servers_sim.payments.books import suppliers

PaperKind = Literal["invoice", "delivery note"]
PurchaseStatus = Literal["open", "approved", "disputed", "closed"]

PURCHASE = Lifecycle[PurchaseStatus](
    "purchase",
    approve=(["open"], "approved"),
    dispute=(["open"], "disputed"),
    close=(["open"], "closed"),
)

SCANS_PER_BATCH = 3
_PRODUCTS_PER_SHARE = 7


class Batch(Record):
    scan_batch_id: str
    scanned_on: date
    kinds: tuple[PaperKind, ...]


class Item(Record):
    product_id: str
    name: str
    quantity: int
    unit_price: float


class Purchase(Record):
    purchase_id: str
    supplier_id: str
    items: tuple[Item, ...]
    total: float
    status: PurchaseStatus = "open"
    overcharge: float | None = None


class Paper(Record):
    """A paper is what a scan shows. No tool returns it as text."""

    scan_id: str
    scan_batch_id: str
    kind: PaperKind
    supplier: str
    address: str
    dated: date
    purchase_id: str
    stamp: str | None
    items: tuple[Item, ...]
    corrections: tuple[int | None, ...] = ()
    """For each item of a delivery note, the quantity written by hand. At 0 it is struck out."""


def share_of_products(seeded: InitialState, share: int) -> list[Product]:
    """Return one of four separate sets of products, so that no task books a product in twice."""
    shuffled = seeded.rng("shares of products").sample(range(products.size), products.size)
    indexes = shuffled[share * _PRODUCTS_PER_SHARE :][:_PRODUCTS_PER_SHARE]
    return [product for index in indexes if (product := seeded[products].at(index))]


def total_of(items: tuple[Item, ...]) -> float:
    return sum(round(item.unit_price * 100) * item.quantity for item in items) / 100


@table("SCB", size=4)
def scan_batches(row: Row) -> Batch:
    """Build a batch with both kinds of paper, in any order."""
    kinds: tuple[PaperKind, ...] = ("invoice", "delivery note")
    mixed = row.sample((*kinds, row.pick(kinds)), SCANS_PER_BATCH)
    return Batch(scan_batch_id=row.id, scanned_on=row.days_ago(0, 2), kinds=tuple(mixed))


@table("PUR", size=SCANS_PER_BATCH * scan_batches.size)
def purchases(row: Row) -> Purchase:
    goods = row.sample(
        share_of_products(row.seeded, row.index % SCANS_PER_BATCH), row.between(3, 5)
    )
    items = tuple(
        Item(
            product_id=each.product_id,
            name=each.name,
            quantity=row.between(6, 48),
            unit_price=round(each.price * 12) / 100,
        )
        for each in goods
    )
    return Purchase(
        purchase_id=row.id, supplier_id=row.other_id(suppliers), items=items, total=total_of(items)
    )


@table("SCN", size=SCANS_PER_BATCH, per=scan_batches)
def papers(row: Row) -> Paper:
    batch, purchase = row.parent(scan_batches), row.other(purchases, row.index)
    kind, items = batch.kinds[row.position], purchase.items
    supplier = row.other(suppliers, row.seeded[suppliers].index_of(purchase.supplier_id))
    if kind == "invoice":
        stamps = ("PAID", "RECEIVED", "URGENT", "UNPAID", None)
        items = _overcharge(items, row) if row.chance(0.5) else items
    else:
        stamps = ("CHECKED", "RECEIVED", "GOODS IN", "DOCK 2", None)
    return Paper(
        scan_id=row.id,
        scan_batch_id=batch.scan_batch_id,
        kind=kind,
        supplier=supplier.name,
        address=row.pick(row.pools.streets),
        dated=row.days_ago(3, 9),
        purchase_id=purchase.purchase_id,
        stamp=row.pick(stamps),
        items=items,
        corrections=() if kind == "invoice" else _correct(items, row),
    )


def _overcharge(items: tuple[Item, ...], row: Row) -> tuple[Item, ...]:
    """Raise the quantity or the price of one item."""
    wrong = row.pick(items)
    if row.chance(0.5):
        billed = replace(wrong, quantity=wrong.quantity + row.between(1, 9))
    else:
        billed = replace(wrong, unit_price=round(wrong.unit_price + row.amount(0.4, 6), 2))
    return tuple(billed if item is wrong else item for item in items)


def _correct(items: tuple[Item, ...], row: Row) -> tuple[int | None, ...]:
    """Correct one item's quantity, and perhaps strike out another item."""
    short, missing = row.sample(range(len(items)), 2)
    corrections = {short: row.between(1, items[short].quantity - 1)}
    if row.chance(0.5):
        corrections[missing] = 0
    return tuple(map(corrections.get, range(len(items))))
