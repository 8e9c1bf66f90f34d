mcp_servers:
  fs: {command: mcp-server-filesystem, args: ["${workspaceFolder}"]}
tasks:
  - name: unpaid-invoice
    prompt: index.txt says which invoice is unpaid. How much is due on it?
    workspace: workspace
    answer: {total: 1280}
    steps:
      - {tool: fs_read_text_file, arguments: {path: index.txt}, yields: invoices/2041.txt}
      - {tool: fs_read_text_file, arguments: {path: invoices/2041.txt}, yields: 1280}
faults:
  - {kind: rate_limit, servers: fs, calls: [1], retry_after_s: 7}
  - {kind: schema_drift, servers: fs, change: wrap, calls: [3]}
