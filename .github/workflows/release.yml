# Pushing a tag such as v0.1.0 publishes the programs, the image and the chart.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - name: The tag names the crate's and the chart's version
        run: |
          grep -xF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -xF "version: ${GITHUB_REF_NAME#v}" config/chart/Chart.yaml
          grep -xF "appVersion: ${GITHUB_REF_NAME#v}" config/chart/Chart.yaml

  program:
    needs: version
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - run: BINARY="$RUNNER_TEMP/trueup" scripts/action/build
        env:
          OPENSSL_STATIC: "1"
      - run: '"$RUNNER_TEMP/trueup" demo'
      - run: tar -czf "trueup-$(uname -s)-$(uname -m).tar.gz" LICENSE -C "$RUNNER_TEMP" trueup
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.runner }}
          path: trueup-*.tar.gz
          if-no-files-found: error

  image:
    needs: version
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - run: docker build --tag trueup --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: The image works as the chart runs it
        run: |
          docker run --rm --read-only --tmpfs /tmp --cap-drop ALL trueup demo
          docker run --rm --entrypoint helm trueup version
          docker run --rm --entrypoint kustomize trueup version
      - name: Push it
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$(uname -m)"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker tag trueup "$image"
          docker push "$image"

  publish:
    needs: [program, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with: {path: dist, merge-multiple: true}
      - name: Name the source, for the action to compare with its own
        run: scripts/action/source-digest > dist/SOURCE
      - name: Join the images
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-x86_64" "$image-aarch64"
      - name: Push the chart
        run: |
          sed -i "s|^  repository: trueup$|  repository: ghcr.io/${GITHUB_REPOSITORY,,}|" config/chart/values.yaml
          helm package config/chart --destination dist
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm push dist/trueup-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Publish the release
        working-directory: dist
        run: |
          sha256sum SOURCE trueup-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*
