# What scripts/build-site gives to Zensical. Paths count from the root of the repository.
site_name: Partita
docs_dir: pages
use_directory_urls: false
extra_css: [docs/site.css]

theme:
  font: false  # so that the site needs no network
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # As on GitHub, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Start:
      - README.md
      - docs/start/install.md
      - Tutorial: docs/start/tutorial.md
      - docs/start/will-it-help.md
      - examples/README.md
      - docs/start/coming-from.md
  - Guides:
      - On one machine:
          - docs/guides/scripts.md
          - docs/guides/jit.md
          - docs/guides/slow.md
          - docs/guides/loops.md
          - docs/guides/files.md
          - docs/guides/datasets.md
          - docs/guides/memory.md
          - docs/guides/gpus.md
      - On a cluster:
          - docs/guides/clusters.md
          - docs/guides/resident.md
          - docs/guides/plans.md
          - docs/guides/reports.md
          - docs/guides/bundles.md
      - By hand:
          - docs/guides/messages.md
          - docs/guides/array-dict.md
          - docs/guides/pool.md
          - docs/guides/scheduling.md
  - Differences from NumPy: docs/differences.md
  - Reference:
      - docs/reference/python.md
      - docs/reference/commands.md
      - docs/reference/functions.md
      - docs/reference/whole-plans.md
      - docs/reference/mpi.md
      - docs/reference/cluster-file.md
      - docs/reference/limits.md
      - docs/reference/rust.md
      - docs/reference/glossary.md
      - CHANGELOG.md
  - Performance: docs/performance.md
  - Internals:
      - ARCHITECTURE.md
      - CONTRIBUTING.md
      - docs/internals/recording.md
      - docs/internals/rewrites.md
      - docs/internals/maps.md
      - docs/internals/dense.md
      - docs/internals/large-clusters.md
      - docs/internals/predictions.md
      - docs/internals/devices.md
      - docs/internals/files.md
      - fuzz/README.md
