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
hooks:
  - scripts/config_reference.py
watch:
  - conf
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
  - Overview: index.md
  - Get started:
      - install.md
      - your-images.md
      - screening.md
      - Reading the results: results.md
      - studies.md
      - papers.md
      - limits.md
  - Prepare the data:
      - Data formats: formats.md
      - images.md
      - Splits and cross-validation: cross-validation.md
  - Train a model:
      - Linear probe: probe.md
      - Finetuning a classifier: classifier.md
      - Multi-label and regression: tasks.md
      - segmentation.md
      - Refitting: refit.md
      - Normalising flows: flows.md
  - Quantify uncertainty:
      - Selective prediction: referral.md
      - Calibration and shift: shift.md
      - Conformal prediction: sets.md
      - out-of-distribution.md
      - Aleatoric and epistemic uncertainty: sampling.md
  - Certify robustness:
      - Lipschitz networks: lipschitz.md
      - Randomised smoothing and attacks: smoothing.md
  - Deploy a model:
      - Another site: sites.md
      - export.md
      - Speed: speed.md
      - model-files.md
  - Run at scale:
      - Resuming, DDP and Slurm: running.md
      - Sweeps and logging: sweeps.md
  - Use your own code:
      - A table of results: research.md
      - lightning.md
      - library.md
      - own-code.md
      - extending.md
      - contributing.md
  - Reference:
      - config.md
      - glossary.md
      - api.md
  - Benchmarks:
      - benchmarks/fundus.md
      - benchmarks/sites.md
      - benchmarks/cifar10.md
      - benchmarks/tasks.md
      - benchmarks/segmentation.md
      - benchmarks/shift.md
      - benchmarks/robustness.md
      - benchmarks/flows.md
      - benchmarks/intervals.md
      - benchmarks/speed.md
