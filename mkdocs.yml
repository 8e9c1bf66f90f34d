site_name: ComplexMCP
site_description: Test tool-using agents among simulated MCP servers that fail.
strict: true
use_directory_urls: false
hooks: [scripts/site_files.py]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false
  features: [navigation.footer, content.code.copy, search.highlight]

extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # This gives the anchors that GitHub gives.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Home: README.md
  - docs/tutorial.md
  - docs/concepts.md
  - notebooks/README.md
  - Connect an agent:
      - docs/guides/agents.md
      - docs/guides/models.md
      - docs/guides/mcp-clients.md
  - Rank agents:
      - docs/guides/experiments.md
      - docs/guides/jobs.md
      - docs/guides/processes.md
      - docs/guides/campaigns.md
      - docs/guides/images.md
      - docs/guides/other-benchmarks.md
  - Study scaling and recovery:
      - docs/guides/scaling.md
      - docs/guides/recovery-policies.md
  - Test your own agent:
      - docs/guides/ci.md
      - docs/guides/own-tools.md
      - docs/guides/real-servers.md
      - docs/guides/recordings.md
      - docs/guides/debugging.md
  - Go further:
      - docs/guides/servers-and-tasks.md
      - docs/guides/training.md
      - docs/guides/testing-servers.md
  - Reference:
      - docs/api.md
      - docs/reference/scenarios.md
      - docs/reference/faults.md
      - docs/reference/tasks.md
      - docs/reference/metrics.md
      - docs/reference/statistics.md
      - docs/reference/authoring.md
      - docs/reference/store.md
      - docs/reference/limits.md
      - docs/reference/catalogue.md
  - The project:
      - benchmarks/README.md
      - docs/architecture.md
      - docs/contributing.md
