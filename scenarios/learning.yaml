description: For campaigns. A company with six hidden quirks, some of which change, and no other faults.
tasks:
  - {generate: {steps: 10, servers: [hr, notes, tracker]}}
tools: 30
campaign: {}
