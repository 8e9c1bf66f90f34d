description: A BPMN process on the catalogue's tools, which takes three companies from lead to customer.
tasks:
  - process: servers_sim.processes:customer-onboarding.bpmn
    cases: 3
    data: servers_sim.processes.customer_onboarding:draw_cases
    bind:
      Look up the account:
        tool: crm_get_account
        arguments: {account_id: =account_id}
        result: account
      Open a deal:
        tool: crm_create_deal
        arguments: {account_id: =account_id, product_id: =product_id, quantity: =quantity}
        result: deal
      Qualify the deal:
        tool: crm_move_deal
        arguments: {deal_id: =deal.deal_id, stage: qualified}
      Add the signatory:
        tool: crm_add_contact
        arguments:
          account_id: =account_id
          name: =signatory
          email: =signatory_email
          role: decision_maker
      Assess the credit:
        python: servers_sim.processes.customer_onboarding:assess_credit
        arguments: {industry: =account.industry}
        result: credit
      Make a proposal:
        tool: crm_move_deal
        arguments: {deal_id: =deal.deal_id, stage: proposal}
      Look up the discount authority:
        tool: crm_get_discount_authority
        arguments: {employee_id: =account.owner_id}
        result: authority
      Grant the discount:
        tool: crm_discount_deal
        arguments:
          deal_id: =deal.deal_id
          percent: =authority.max_discount_percent
          employee_id: =account.owner_id
      Send the contract:
        tool: email_send_email
        arguments: {to: [=signatory_email]}
        free: {subject: Your contract, body: Please sign the contract within 14 days.}
      Mark the deal lost:
        tool: crm_move_deal
        arguments: {deal_id: =deal.deal_id, stage: lost}
      Mark the deal won:
        tool: crm_move_deal
        arguments: {deal_id: =deal.deal_id, stage: won}
      Open an account channel:
        tool: chat_create_channel
        arguments: {name: =channel_name, owner_id: =account.owner_id, private: false}
        result: channel
      Post the handover:
        tool: chat_post_message
        arguments: {channel_id: =channel.channel_id, author_id: =account.owner_id}
        free: {text: The contract is signed. This channel is for the new account.}
      Welcome the customer:
        tool: email_send_email
        arguments: {to: [=signatory_email]}
        free: {subject: Welcome, body: Your account is ready.}
