site_name: hidmark
site_description: Fast, exact hidden Markov models for Python and the command line
site_dir: build/site
strict: true
use_directory_urls: false # so that the built pages also open from a folder
hooks: [tools/site_hooks.py]

theme:
  name: readthedocs
  highlightjs: false # Pygments does it, so that no page asks another host for anything
  navigation_depth: 2
extra_css: [style.css, code.css]

markdown_extensions:
  - def_list
  - codehilite: { guess_lang: false }
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - hidmark: index.md
      - tutorial.md
      - gallery.md
      - switching.md
  - Tables and time series:
      - columns.md
      - fitting.md
      - emissions.md
      - regressions.md
      - time.md
      - analysis.md
      - anomalies.md
      - tables.md
      - scale.md
  - Applications:
      - tracking.md
      - activity.md
      - repetitions.md
      - tagging.md
      - alignment.md
      - speech.md
      - profiles.md
      - genes.md
      - coding.md
      - relatives.md
  - With other libraries:
      - hmmlearn.md
      - torch.md
  - Reference:
      - reference.md
      - api/models.md
      - api/emissions.md
      - api/analysis.md
      - api/relatives.md
      - api/applications.md
      - commands.md
      - formulas.md
      - model-format.md
  - The project:
      - benchmarks.md
      - architecture.md
      - contributing.md
      - changelog.md

not_in_nav: examples/*
