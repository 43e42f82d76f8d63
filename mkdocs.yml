# `nox -s docs` builds this. The README's table of pages has the order of `nav`.
site_name: aiokafkalite
site_description: An asyncio client for Apache Kafka that never silently loses a record
strict: true
use_directory_urls: false # So that the pages can be opened from a folder, with no server.
watch: [README.md, aiokafkalite, examples]

hooks:
  - tools/manual/pages.py

nav:
  - Home: index.md
  - Send records:
      - producing.md
      - transactions.md
  - Read records:
      - consuming.md
      - groups.md
      - commits.md
      - processing.md
      - share-groups.md
  - Use typed data:
      - serializers.md
      - avro.md
      - schema-registry.md
      - arrow.md
  - Connect:
      - configuration.md
      - security.md
      - client.md
  - Build an application:
      - services.md
      - blocking.md
      - testing.md
      - telemetry.md
  - Operate a cluster:
      - command-line.md
      - operations.md
      - admin.md
  - Switch clients:
      - moving.md
      - guarantees.md
      - performance.md
  - Look up:
      - errors.md
      - reference.md
  - Contribute:
      - development.md
      - architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search:
      # Split at punctuation too, but keep a name such as linger_ms whole.
      separator: '[\s\-,:!=\[\]()"`/.]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            docstring_style: null
            extensions: [tools/manual/docstrings.py]
            filters: ["!^_", "^__a?iter__$"]
            members_order: source
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
