"""These tasks turn on what one, three or six pictures show."""

from collections.abc import Iterable
from operator import sub

from complexmcp.authoring import Plan, Ref, derive, recipe
from servers_sim.payments.funding import transfer_from_reserve
from servers_sim.vision.charts import ChartKind, charts
from servers_sim.vision.paperwork import papers, scan_batches

_INVOICE_RULE = (
    "If an invoice is stamped PAID, just close the purchase that it names, whatever it charges. "
    "Otherwise compare its total with the purchase's. If it is higher, dispute the purchase for "
    "the difference. If they agree, approve the purchase, and move that total from our reserve "
    "account to our operating account, in a transfer of its own."
)
_DELIVERY_RULE = (
    "Book into stock what a delivery note shows to have arrived: corrections in pen count over "
    "what is printed. Leave a delivery note's purchase as it is."
)


@recipe
def match_invoice(plan: Plan) -> str:
    """Read a scanned invoice, match it to its purchase, and approve, dispute or close that."""
    scan_id = plan.pick(papers, lambda each: each.kind == "invoice").scan_id
    _settle_invoices(plan, [plan.call("view_scan", scan_id=scan_id)["image"]])
    return f"Deal with the supplier's invoice in scan {scan_id}. {_INVOICE_RULE}"


@recipe
def receive_delivery(plan: Plan) -> str:
    """Read a scanned delivery note with corrections in pen, and book in what arrived."""
    scan_id = plan.pick(papers, lambda each: each.kind == "delivery note").scan_id
    note = plan.call("view_scan", scan_id=scan_id)["image"]
    _receive_deliveries(plan, [note])
    plan.answer("purchase_id", "id", note["purchase_id"], "the one that the note names")
    return f"Deal with the delivery note in scan {scan_id}. {_DELIVERY_RULE}"


@recipe
def restock_from_chart(plan: Plan) -> str:
    """Find the longest bar of a chart, and book in as many units of its product."""
    chart_id, chart = _view_chart(plan, "bars")
    best = chart["bars"].largest("units")
    found = plan.call("erp_search_products", query=best["name"])["items"].where(name=best["name"])
    plan.call("erp_receive_stock", product_id=found["product_id"], quantity=best["units"])

    plan.answer("best_seller_product_id", "id", found["product_id"])
    plan.answer("best_seller_units", "number", best["units"], "how many it sold")
    return (
        f"Chart {chart_id} shows last week's sales in our shop. The supplier has replaced every "
        "unit that the best seller sold, so book that many units of it into stock."
    )


@recipe
def escalate_from_chart(plan: Plan) -> str:
    """Find the line that crosses a chart's limit, and declare an incident on its service."""
    chart_id, chart = _view_chart(plan, "lines")
    incident = _declare_incident(plan, chart["over_limit"], "Queue over limit", "major")

    plan.answer("queue_incident_id", "id", incident["incident_id"])
    plan.answer("queue_peak", "number", chart["peak"], "that service's highest reading")
    return (
        f"In chart {chart_id}, one service's queue goes over the limit. Declare a new major "
        'incident on that service, with the title "Queue over limit".'
    )


@recipe
def escalate_from_dashboard(plan: Plan) -> str:
    """Find a dashboard's red tile, and declare an incident on its service."""
    chart_id, dashboard = _view_chart(plan, "dashboard")
    incident = _declare_incident(plan, dashboard["red"], "Red on the dashboard", "critical")

    plan.answer("red_incident_id", "id", incident["incident_id"])
    plan.answer("red_reading", "number", dashboard["reading"], "the number on the red tile")
    return (
        f"One service is red on dashboard {chart_id}. Declare a new critical incident on it, "
        'with the title "Red on the dashboard".'
    )


@recipe
def clear_scans(plan: Plan) -> str:
    """Tell three scans apart, and deal with each as an invoice or a delivery note."""
    batch_id = plan.pick(scan_batches).scan_batch_id
    listed = plan.call("list_scans", scan_batch_id=batch_id)["items"]
    scans = [plan.call("view_scan", scan_id=each["scan_id"])["image"] for each in listed]
    _settle_invoices(plan, [each for each in scans if each["kind"].value == "invoice"])
    _receive_deliveries(plan, [each for each in scans if each["kind"].value == "delivery note"])
    return (
        f"Deal with every invoice and delivery note in the batch of scans {batch_id}. "
        f"{_INVOICE_RULE} {_DELIVERY_RULE}"
    )


@recipe
def morning_round(plan: Plan) -> str:
    """Act on six pictures: three scans, two charts and a dashboard."""
    parts = (clear_scans, restock_from_chart, escalate_from_chart, escalate_from_dashboard)
    requests = [f"{number}. {part.solve(plan)}" for number, part in enumerate(parts, 1)]
    return "\n".join(["There are four things to do this morning, in any order.", *requests])


def _settle_invoices(plan: Plan, invoices: list[Ref]) -> None:
    plan.offer("approve_purchase", "dispute_purchase", "close_purchase")
    plan.offer("payments_list_accounts", "payments_transfer")
    accounts = None
    for invoice in invoices:
        purchase_id = invoice["purchase_id"]
        with plan.when(invoice["stamp"]) as stamp:
            if stamp == "PAID":
                plan.call("close_purchase", purchase_id=purchase_id)
                continue
            ordered = plan.call("get_purchase", purchase_id=purchase_id)["total"]
        difference = derive(round, derive(sub, invoice["total"], ordered), 2)
        if difference.value:
            plan.call("dispute_purchase", purchase_id=purchase_id, overcharge=difference)
            continue
        if accounts is None:
            accounts = plan.call("payments_list_accounts")["items"]
        with plan.when(difference):
            plan.call("approve_purchase", purchase_id=purchase_id)
            transfer_from_reserve(plan, accounts, invoice["total"])
    total = derive(round, derive(sum, [each["total"] for each in invoices]), 2)
    plan.answer("invoiced_total", "number", total, "the sum of every invoice's printed total")


def _receive_deliveries(plan: Plan, notes: Iterable[Ref]) -> None:
    lines = [line for note in notes for line in note["arrived"]]
    for line in lines:
        plan.call("erp_receive_stock", product_id=line["product_id"], quantity=line["quantity"])
    units = derive(sum, [line["quantity"] for line in lines])
    plan.answer("units_delivered", "number", units, "all that you booked in from delivery notes")


def _view_chart(plan: Plan, kind: ChartKind) -> tuple[str, Ref]:
    chart_id = plan.pick(charts, lambda each: each.kind == kind).chart_id
    return chart_id, plan.call("view_chart", chart_id=chart_id)["image"]


def _declare_incident(plan: Plan, name: Ref, title: str, severity: str) -> Ref:
    service = plan.call("monitoring_list_services", query=name)["items"].where(name=name)
    return plan.call(
        "monitoring_declare_incident",
        service_id=service["service_id"],
        title=title,
        severity=severity,
    )
