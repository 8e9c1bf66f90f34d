"""These servers show scans and charts as images, and keep the purchases that invoices are for."""

from typing import Annotated

from pydantic import Field

from complexmcp.authoring import Cursor, Image, Limit, Page, Record, SimServer, page, tool
from servers_sim.vision.charts import charts, draw_chart
from servers_sim.vision.documents import draw_scan
from servers_sim.vision.paperwork import PURCHASE, Purchase, papers, purchases, scan_batches

PurchaseId = Annotated[str, "A purchase's id, such as PUR-123456."]


class ScanSummary(Record):
    scan_id: str


class Scan(Record):
    scan_id: str
    image: Image


class ChartImage(Record):
    chart_id: str
    image: Image


class Pictures(SimServer):
    """Scans of suppliers' paperwork, and charts."""

    standalone = True

    @tool
    def list_scans(
        self,
        scan_batch_id: Annotated[str, "A batch's id, such as SCB-123456."],
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[ScanSummary]:
        """List the pages that were scanned in one batch."""
        self[scan_batches].get(scan_batch_id)
        found = (ScanSummary(scan_id=each.scan_id) for each in self[papers].of(scan_batch_id))
        return page(found, cursor, limit)

    @tool
    def view_scan(self, scan_id: Annotated[str, "A scan's id, such as SCN-123456."]) -> Scan:
        """Get a scanned page as an image."""
        paper = self[papers].get(scan_id)
        image = draw_scan(paper, self.world.seeded.rng("scan", paper.scan_id))
        return Scan(scan_id=paper.scan_id, image=image)

    @tool
    def view_chart(
        self, chart_id: Annotated[str, "A chart's or dashboard's id, such as CHRT-123456."]
    ) -> ChartImage:
        """Get a chart or a dashboard as an image."""
        chart = self[charts].get(chart_id)
        return ChartImage(chart_id=chart.chart_id, image=draw_chart(chart, self.world.seeded))


class Purchasing(SimServer):
    """What we have ordered from suppliers, and what was decided about their invoices."""

    standalone = True

    @tool
    def get_purchase(self, purchase_id: PurchaseId) -> Purchase:
        """Get what we ordered from a supplier, at which prices, and the purchase's status."""
        return self[purchases].get(purchase_id)

    @tool(writes=True, read_back="get_purchase")
    def approve_purchase(self, purchase_id: PurchaseId) -> Purchase:
        """Approve an open purchase for payment. This moves no money, and cannot be undone."""
        status = PURCHASE.after("approve", self.get_purchase(purchase_id).status)
        return self[purchases].update(purchase_id, status=status)

    @tool(writes=True, read_back="get_purchase")
    def dispute_purchase(
        self,
        purchase_id: PurchaseId,
        overcharge: Annotated[
            float, Field(ge=0.01, le=1_000_000), "The invoice's total less the purchase's."
        ],
    ) -> Purchase:
        """Dispute the invoice for an open purchase. This cannot be undone."""
        status = PURCHASE.after("dispute", self.get_purchase(purchase_id).status)
        return self[purchases].update(purchase_id, status=status, overcharge=round(overcharge, 2))

    @tool(writes=True, read_back="get_purchase")
    def close_purchase(self, purchase_id: PurchaseId) -> Purchase:
        """Close an open purchase on which nothing is owed. This cannot be undone."""
        status = PURCHASE.after("close", self.get_purchase(purchase_id).status)
        return self[purchases].update(purchase_id, status=status)
