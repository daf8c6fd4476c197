site_name: uq-lightning
site_dir: build/manual
strict: true
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false  # it would load a script from another site
markdown_extensions:
  - pymdownx.superfences  # for the names of files above their code
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
            docstring_options: {warnings: false}
nav:
  - index.md
  - Screening: screening.md
  - Your own images: your-images.md
  - Reading the results: results.md
  - Methods:
      - probe.md
      - classifier.md
      - tasks.md
      - cross-validation.md
      - sampling.md
      - shift.md
      - sets.md
      - lipschitz.md
      - smoothing.md
      - flows.md
  - export.md
  - running.md
  - speed.md
  - formats.md
  - lightning.md
  - own-code.md
  - library.md
  - extending.md
  - Benchmarks:
      - benchmarks/fundus.md
      - benchmarks/cifar10.md
      - benchmarks/tasks.md
      - benchmarks/shift.md
      - benchmarks/robustness.md
      - benchmarks/flows.md
      - benchmarks/intervals.md
      - benchmarks/speed.md
  - api.md
