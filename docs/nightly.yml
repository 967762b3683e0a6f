# Copy to .github/workflows/. See cluster.md for the repository variable and the expected file.
name: compilebench nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  # Where to install compilebench from, like git+https://github.com/YOU/compilebench@COMMIT
  SOURCE: ${{ vars.COMPILEBENCH_SOURCE }}

jobs:
  sweep:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
      - name: Install
        run: |
          pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
          pip install timm "${SOURCE:?set the repository variable COMPILEBENCH_SOURCE}"
      - name: Run one shard
        timeout-minutes: 100
        env:
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ strategy.job-total }}
        # Exit code 1 means that some case failed. Whether that was expected is for `check` to say.
        run: |
          compilebench run --suite timm --fast --device cpu \
            --shard "$SHARD/$SHARDS" --out "shards/$SHARD" || [ $? -eq 1 ]
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: shards
          overwrite: true

  check:
    needs: sweep
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
      - name: Install
        run: pip install "${SOURCE:?set the repository variable COMPILEBENCH_SOURCE}"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
          merge-multiple: true
      - name: Merge
        # Exit code 1 means that a shard is unfinished, which the report shows and `check` fails on.
        run: compilebench merge shards/* --out nightly || [ $? -eq 1 ]
      - name: Report
        run: |
          compilebench report nightly --expected expected.csv --out report.html
          compilebench report nightly --expected expected.csv --out summary.md
          cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: nightly
          path: |
            nightly
            report.html
          overwrite: true
      - name: Check
        run: compilebench check nightly --expected expected.csv
