site_name: tfseq
site_dir: build/site
strict: true
use_directory_urls: false  # so that the pages also open from disk
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site; Pygments colours the code instead
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /files/
hooks: [docs/site_hooks.py]
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}
extra_css: [site.css]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: ["docs/site_hooks.py:ExamplesAsCode"]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_source: false

nav:
  - tfseq: index.md
  - getting-started.md
  - Guides:
      - translation.md
      - classification.md
      - language-models.md
      - conversations.md
      - tagging.md
      - speech-recognition.md
      - hybrid-speech.md
      - large-corpora.md
      - serving.md
  - Reading data:
      - formats.md
      - tokenizers.md
      - token-ids.md
      - pairs.md
      - speech-corpora.md
      - preprocessing.md
  - Making batches:
      - batching.md
      - splits.md
      - mixtures.md
      - objectives.md
      - speech-features.md
      - speech-augmentation.md
      - ctc.md
  - Running:
      - training.md
      - evaluation.md
      - scaling.md
      - preparing.md
  - Every name:
      - hparams.md
      - hparams-text.md
      - hparams-tables.md
      - hparams-tokens.md
      - hparams-tags.md
      - hparams-speech.md
      - hparams-arrays.md
      - command-line.md
      - api.md
  - The project:
      - performance.md
      - architecture.md
      - coming-from.md
      - upgrading.md
