name: Nightly on a GPU

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  fuzz:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: make setup
      - name: Restore the search cache
        uses: actions/cache/restore@v5
        with:
          path: .magi-fuzz
          key: search-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: search-
      # With no --seed each night draws its own, and the summary records it. A new finding exits 1.
      - name: Fuzz
        run: .venv/bin/magi-fuzz run --device cuda --budget 1h --json summary.json --junit junit.xml
      - name: Replay the corpus, confirming emulated findings
        if: ${{ !cancelled() }}
        run: .venv/bin/magi-fuzz replay --device cuda
      - name: Write the report
        if: ${{ !cancelled() }}
        run: .venv/bin/magi-fuzz report
      - name: Keep the search cache
        if: always()
        uses: actions/cache/save@v5
        with:
          path: .magi-fuzz
          key: search-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Upload the cases, the summary and the report
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: findings
          path: |
            corpus/
            summary.json
            junit.xml
            magi-fuzz-report.html
