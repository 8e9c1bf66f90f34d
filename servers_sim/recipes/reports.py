"""Tasks that start from a SQL query."""

from complexmcp.authoring import Plan, recipe
from servers_sim.erp import Customer, customers, orders


@recipe
def promo_report(plan: Plan) -> str:
    """Query what a customer bought, fetch each product's promotion, and format a report."""

    def bought_two_products(customer: Customer) -> bool:
        latest = max(plan.world[orders].of(customer.customer_id), key=lambda each: each.placed_on)
        return len(latest.lines) == 2

    customer = plan.pick(customers, bought_two_products)

    bought = plan.call(
        "search_db",
        query="SELECT product_id FROM order_lines WHERE order_id = (SELECT order_id FROM orders "
        f"WHERE customer_id = '{customer.customer_id}' ORDER BY placed_on DESC LIMIT 1) "
        "ORDER BY product_id",
    )["rows"]
    offers = [plan.call("call_api", product_id=row["product_id"]) for row in bought]
    fields = ("product_id", "offer_id", "discount_percent")
    items = [{name: offer[name] for name in fields} for offer in offers]
    report = plan.call("format_report", customer_id=customer.customer_id, items=items)

    plan.answer("report", "id", report["report_id"], "the report's id")
    return (
        f"Look up which products customer {customer.customer_id} bought in their most recent "
        "order, get the partner API's promotion on each, and format one report of those "
        "promotions for that customer."
    )
