name: Pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Lint and test
        run: .ci/run
      - name: Replay the corpus
        run: .venv/bin/magi-fuzz replay
      # A fixed seed, so that a pull request is not failed by a fault that was already there and that luck had hidden.
      - name: Fuzz on the emulated GPU
        run: .venv/bin/magi-fuzz run --backend emulated-gpu --cases 5000 --seed 1 --workers 1 --no-cache --json summary.json
      - name: Upload the cases and the summary
        if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: findings
          path: |
            corpus/
            summary.json
