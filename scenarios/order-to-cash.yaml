description: A BPMN process on the catalogue's tools, which takes three orders from stock to delivery.
tasks:
  - process: servers_sim.processes:order-to-cash.bpmn
    cases: 3
    data: servers_sim.processes.order_to_cash:draw_cases
    bind:
      Look up the customer:
        tool: erp_get_customer
        arguments: {customer_id: =customer_id}
        result: customer
      Place the order:
        tool: erp_place_order
        arguments:
          customer_id: =customer_id
          lines: [{product_id: =product_id, quantity: =quantity}]
        result: order
      Say that it is out of stock:
        tool: email_send_email
        arguments: {to: [=customer.email]}
        free: {subject: Out of stock, body: We are sorry that we cannot supply your order.}
      Cancel the order:
        tool: erp_cancel_order
        arguments: {order_id: =order.order_id}
      Charge the card:
        tool: payments_charge_order
        arguments: {order_id: =order.order_id}
      Quote shipping rates:
        tool: logistics_quote_rates
        arguments: {order_id: =order.order_id}
        result: rates
      Confirm the order:
        tool: email_send_email
        arguments: {to: [=customer.email]}
        free: {subject: Your order, body: Thank you. We are preparing your order.}
      Ship the order:
        tool: logistics_ship_order
        arguments: {order_id: =order.order_id, carrier_id: "=rates.items[0].carrier_id"}
        result: shipment
      Record the delivery:
        tool: logistics_confirm_delivery
        arguments: {shipment_id: =shipment.shipment_id}
      Send the receipt:
        tool: email_send_email
        arguments: {to: [=customer.email]}
        free: {subject: Your receipt, body: Your order has been delivered and paid in full.}
      Track the parcel:
        tool: logistics_track_order
        arguments: {order_id: =order.order_id}
      Open a ticket:
        tool: support_create_ticket
        arguments: {customer_id: =customer_id, order_id: =order.order_id, priority: high}
        free: {subject: Late parcel, description: There is no proof of delivery after 7 days.}
      Issue a goodwill coupon:
        tool: promo_issue_coupon
        arguments: {customer_id: =customer_id, amount: 5}
