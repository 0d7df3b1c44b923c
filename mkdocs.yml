site_name: metarl
strict: true
use_directory_urls: false # so that site/index.html opens without a server
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
extra_css: [manual.css]
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight, toc: { permalink: true }]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - tutorial.md
  - recipes.md
  - Using metarl: [usage.md, tuning.md, evaluation.md, analysis.md, runs.md, tasks.md]
  - Agents: [choosing.md, gradient-agents.md, memory-agents.md, replay-agents.md, baselines.md, few-shot.md]
  - Changing it: [own-tasks.md, spaces.md, suites.md, own-agents.md, code.md, contributing.md]
  - Measurements: [results.md, meta-world.md, speed.md]
