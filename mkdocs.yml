site_name: jaxbandit
site_description: Contextual bandits with delayed rewards, simulated over thousands of seeds in JAX
site_dir: out/site
use_directory_urls: false # so that the pages open from a folder, with no server
exclude_docs: |
  *.py
  __pycache__/

nav: # docs/hooks.py adds the reference
  - Start: index.md
  - Guides:
      - concepts.md
      - components.md
      - conversions.md
      - actions.md
      - data.md
      - logs.md
      - steps.md
      - extending.md
      - debugging.md
      - results.md
      - experiments.md
      - trials.md
      - study-files.md
      - large-studies.md
  - Evidence:
      - which-policy.md
      - papers.md
      - performance.md
  - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 2 }

hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/hooks.py:ComponentsAreDataclasses]
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters: ["!^_", "!^tree_", "!^validate$"]
            heading_level: 2
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
