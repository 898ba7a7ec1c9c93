site_name: sb3_maxent
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Tutorials:
      - Your env and log: tutorials/own-env.md
      - Weights from logged data: tutorials/weights.md
      - A goal task with HER: tutorials/goals.md
  - Guide:
      - Your own env and data: data.md
      - How the method works: method.md
      - Estimating weights: estimation.md
      - Judging a reward: judging.md
      - When it does not learn: troubleshooting.md
      - Which method to pick: methods.md
      - Runs and sweeps: runs.md
      - Coming from imitation: imitation.md
      - Results: results.md
  - Reference:
      - API overview: api.md
      - API reference: reference.md
      - File formats: formats.md
      - Architecture: architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: sphinx
            show_source: false
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            docstring_options: {warnings: false}
validation:
  anchors: warn
