name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    runs-on: ubuntu-latest
    container: rust:1-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      # The checkout belongs to the runner's user, and the steps run as root.
      - run: git config --global --add safe.directory '*'
      - name: The tag is the version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: scripts/package
      # The other checks make namespaces, which this container may not, or boot the lab.
      - run: scripts/test-packages files aarch64 kubernetes source
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  publish:
    needs: package
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --title "rdmabench ${GITHUB_REF_NAME#v}"
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
