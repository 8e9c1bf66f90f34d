description: A BPMN process on the catalogue's tools, which books three workshops or undoes each step.
tasks:
  - process: servers_sim.processes:booking-saga.bpmn
    cases: 3
    data: servers_sim.processes.booking_saga:draw_cases
    bind:
      Look up the customer:
        tool: erp_get_customer
        arguments: {customer_id: =customer_id}
        result: customer
      Book the room:
        tool: calendar_book_meeting
        arguments:
          room_id: =room_id
          day: =day
          starts_at: =starts_at
          minutes: 90
          organiser_id: =host_id
          guest_ids: []
        free: {title: Customer workshop}
        result: meeting
      Free the room:
        tool: calendar_cancel_meeting
        arguments: {meeting_id: =meeting.meeting_id}
      Order the materials:
        tool: erp_place_order
        arguments: {customer_id: =customer_id, lines: [{product_id: =materials_id, quantity: 1}]}
        result: order
      Cancel the order:
        tool: erp_cancel_order
        arguments: {order_id: =order.order_id}
      Hold the equipment:
        tool: warehouse_reserve_stock
        arguments: {product_id: =equipment_id, quantity: =units}
        result: hold
      Release the equipment:
        tool: warehouse_release_hold
        arguments: {product_id: =equipment_id, hold_id: =hold.hold_id}
      Charge the card:
        tool: payments_charge_order
        arguments: {order_id: =order.order_id}
        result: charge
      Refund the card:
        tool: payments_refund_order
        arguments: {order_id: =order.order_id, amount: =charge.amount}
      Ask for confirmation:
        tool: email_send_email
        arguments: {to: [=customer.email]}
        free: {subject: Please confirm, body: Please confirm your workshop within 12 hours.}
      Say that it is cancelled:
        tool: email_send_email
        arguments: {to: [=customer.email]}
        free: {subject: Workshop cancelled, body: Your workshop is cancelled at no cost to you.}
      Invite the trainer:
        tool: calendar_invite_guest
        arguments: {meeting_id: =meeting.meeting_id, employee_id: =trainer_id}
      Pick the equipment:
        tool: warehouse_deduct_stock
        arguments: {product_id: =equipment_id, quantity: =units, hold_id: =hold.hold_id}
      Send joining instructions:
        tool: email_send_email
        arguments: {to: [=customer.email]}
        free: {subject: Your workshop, body: Your workshop is booked. Please ask at reception.}
