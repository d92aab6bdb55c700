site_name: scream-control
site_description: Control that learns a drifting disturbance, with nothing to tune
site_dir: build/site
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [tables, fenced_code, toc]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            merge_init_into_class: true
            members_order: source
            heading_level: 2
            docstring_section_style: list
            docstring_options: {warnings: false}
nav:
  - Start: index.md
  - For process engineers:
      - identification.md
      - uncertainty.md
      - actuators.md
      - live.md
      - heating.md
  - For embedded engineers:
      - deployment.md
      - export.md
      - nonlinear.md
      - stage.md
      - duct.md
  - For researchers:
      - learning.md
      - new-algorithm.md
      - rivals.md
      - experiments.md
  - Figures:
      - choosing.md
      - benchmarks.md
      - speed.md
  - Proofs:
      - guarantees.md
      - regret.md
      - theory.md
  - Reference:
      - api.md
      - reference.md
      - cli.md
      - formats.md
      - interop.md
  - Inside:
      - self-tuning.md
      - architecture.md
      - kernels.md
