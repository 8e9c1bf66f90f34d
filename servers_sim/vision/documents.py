"""This module draws an invoice or a delivery note as a scan, in a seeded layout."""

from typing import Literal

from complexmcp.authoring import Drawing, Image, Rng
from servers_sim.vision.paperwork import Paper, total_of

_WIDTH, _HEIGHT = 820, 700
_LEFT, _RIGHT = 50, 770
_TABLE_TOP, _ROW_HEIGHT = 270, 42
_INK, _PEN = "#1c1c1c", "#1437b8"
_FONTS: tuple[Literal["sans", "mono", "serif"], ...] = ("sans", "mono", "serif")


def draw_scan(paper: Paper, rng: Rng) -> Image:
    sheet = _Sheet(paper, rng)
    sheet.draw_heading()
    facts = sheet.draw_invoice() if paper.kind == "invoice" else sheet.draw_delivery_note()
    sheet.draw_stamp()
    return sheet.drawing.finish(
        {"kind": paper.kind, "purchase_id": paper.purchase_id, "stamp": paper.stamp, **facts},
        skew_deg=rng.pick((-1, 1)) * rng.amount(0.2, 1.2),
        noise=rng.amount(0.15, 0.5),
        noise_seed=rng.below(1 << 30),
    )


class _Sheet:
    """A sheet is one page as it is drawn, with its supplier's font and colour."""

    def __init__(self, paper: Paper, rng: Rng) -> None:
        self.paper, self.rng = paper, rng
        self.drawing = Drawing(_WIDTH, _HEIGHT, rng.pick(("#ffffff", "#fbf7ea", "#f2f5f7")))
        self.font = rng.pick(_FONTS)
        self.accent = rng.pick(("#1f3a5f", "#24523b", "#5b2333", "#333333"))
        self.bottom = _TABLE_TOP + _ROW_HEIGHT * (len(paper.items) + 1)

    def write(
        self,
        x: float,
        y: float,
        text: str,
        align: Literal["left", "centre", "right"] = "left",
        size: int = 17,
    ) -> None:
        self.drawing.text(x, y, text, size=size, colour=_INK, font=self.font, align=align)

    def draw_heading(self) -> None:
        paper, drawing, rng = self.paper, self.drawing, self.rng
        title, colour = paper.kind.upper(), self.accent
        match rng.pick(("banner", "letterhead", "centred")):
            case "banner":
                drawing.rect(_LEFT, 32, _RIGHT - _LEFT, 50, fill=colour)
                drawing.text(_LEFT + 14, 57, title, size=26, colour="#ffffff", font="bold")
                self.write(_LEFT, 106, paper.supplier, size=20)
                self.write(_LEFT, 130, paper.address, size=14)
            case "letterhead":
                drawing.ellipse(_LEFT, 38, 52, 52, outline=colour, thickness=9)
                self.write(_LEFT + 68, 52, paper.supplier, size=20)
                self.write(_LEFT + 68, 78, paper.address, size=14)
                drawing.text(_RIGHT, 112, title, size=26, colour=colour, font="bold", align="right")
                drawing.line([(_LEFT, 136), (_RIGHT, 136)], colour, 3)
            case _:
                self.write(_WIDTH / 2, 48, paper.supplier, "centre", 22)
                self.write(_WIDTH / 2, 76, paper.address, "centre", 14)
                drawing.text(
                    _WIDTH / 2, 120, title, size=24, colour=colour, font="bold", align="centre"
                )
        details = [
            ("Number", str(rng.between(10_000, 99_999))),
            ("Date", paper.dated.isoformat()),
            (rng.pick(("Your order", "Purchase", "Order ref.")), paper.purchase_id),
        ]
        details_x, recipient_x = rng.pick(((_LEFT, 520), (500, _LEFT)))
        for place, (label, value) in enumerate(rng.sample(details, len(details))):
            self.write(details_x, 172 + 28 * place, f"{label}:", size=16)
            self.write(details_x + 130, 172 + 28 * place, value, size=18)
        team = "Accounts Payable" if paper.kind == "invoice" else "Goods Inwards"
        for place, text in enumerate(("To:", team, "Central Warehouse")):
            self.write(recipient_x, 172 + 28 * place, text, size=16)

    def draw_invoice(self) -> dict[str, object]:
        items, total = self.paper.items, total_of(self.paper.items)
        columns = {
            "Qty": [str(item.quantity) for item in items],
            "Unit price": [f"{item.unit_price:.2f}" for item in items],
        }
        order = self.rng.sample([*columns], 2)
        columns["Amount"] = [f"{total_of((item,)):,.2f}" for item in items]
        self._draw_table()
        for right, heading in zip((510, 630, _RIGHT - 12), (*order, "Amount"), strict=True):
            self._draw_column(right, heading, columns[heading], "right")
        self.write(620, self.bottom + 30, self.rng.pick(("Total", "Invoice total")), "right")
        self.drawing.text(
            _RIGHT - 12, self.bottom + 30, f"{total:,.2f}", size=19, font="bold", align="right"
        )
        self.write(_LEFT, 664, f"Terms: {self.rng.pick((14, 30, 45))} days. Tax included.", size=14)
        return {"total": total}

    def draw_delivery_note(self) -> dict[str, object]:
        paper, drawing = self.paper, self.drawing
        right, arrived = self.rng.pick((560, 650)), []
        self._draw_table()
        heading = self.rng.pick(("Qty", "Units", "Shipped"))
        self._draw_column(right, heading, [str(item.quantity) for item in paper.items], "right")
        for place, (item, written) in enumerate(zip(paper.items, paper.corrections, strict=True)):
            y = _middle_of_row(place + 1)
            if written == 0:
                drawing.line([(_LEFT + 6, y + 2), (right + 10, y - 1)], _PEN, 2)
                drawing.text(right + 20, y, "missing", size=18, colour=_PEN, font="serif")
                continue
            if written:
                drawing.line([(right - 30, y + 5), (right + 7, y - 5)], _PEN, 3)
                drawing.text(right + 26, y - 2, str(written), size=24, colour=_PEN, font="serif")
            arrived.append({"product_id": item.product_id, "quantity": written or item.quantity})
        self.write(_LEFT, 664, "Counted by:", size=14)
        signature = [(160 + 9 * step, 660 + self.rng.between(-10, 10)) for step in range(12)]
        drawing.line(signature, _PEN, 2)
        return {"arrived": arrived}

    def draw_stamp(self) -> None:
        """Stamp the space below the table, clear of the total and the footer."""
        if not (stamp := self.paper.stamp):
            return
        width, colour = 24 * len(stamp) + 30, self.rng.pick(("#b3261e", "#6a2c91", "#1d6b3a"))
        left, top = self.rng.between(70, 240), self.rng.between(self.bottom + 20, 580)
        radius = self.rng.pick((0, 10, 26))
        self.drawing.rect(left, top, width, 56, outline=colour, thickness=4, radius=radius)
        self.drawing.text(
            left + width / 2, top + 28, stamp, size=30, colour=colour, font="bold", align="centre"
        )

    def _draw_table(self) -> None:
        """Draw the table's rules, and the two columns that name the products."""
        items, width = self.paper.items, _RIGHT - _LEFT
        style = self.rng.pick(("boxed", "striped", "plain"))
        for row in range(len(items) + 1):
            top = _TABLE_TOP + _ROW_HEIGHT * row
            if style == "boxed":
                self.drawing.rect(_LEFT, top, width, _ROW_HEIGHT, outline="#777777")
            elif style == "striped" and row % 2 == 0:
                self.drawing.rect(_LEFT, top, width, _ROW_HEIGHT, fill="#e2e4e6")
        for y in (_TABLE_TOP + _ROW_HEIGHT, self.bottom):
            self.drawing.line([(_LEFT, y), (_RIGHT, y)], self.accent, 2)
        id_x, name_x = self.rng.pick(((62, 210), (260, 62)))
        self._draw_column(id_x, "Product", [item.product_id for item in items], "left")
        self._draw_column(name_x, "Description", [item.name for item in items], "left")

    def _draw_column(
        self, x: int, heading: str, cells: list[str], align: Literal["left", "right"]
    ) -> None:
        self.drawing.text(
            x, _middle_of_row(0), heading, size=15, colour=self.accent, font="bold", align=align
        )
        for place, cell in enumerate(cells):
            self.write(x, _middle_of_row(place + 1), cell, align, 18)


def _middle_of_row(row: int) -> float:
    return _TABLE_TOP + _ROW_HEIGHT * (row + 0.5)
