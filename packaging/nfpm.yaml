# scripts/package lays the files out under usr/, and runs nfpm beside them.
name: rdmabench
arch: ${ARCH}
version: ${VERSION}
release: "1"
section: net
priority: optional
maintainer: ${PACKAGER}
license: MIT OR Apache-2.0
description: |-
  latency and bandwidth benchmarks for RDMA links
  rdmabench measures InfiniBand, RoCE and iWARP links, accepts or rejects a
  link or a fabric, and writes JSON reports. It also runs perftest's command
  lines, under their own names in /usr/libexec/rdmabench/perftest.

scripts:
  postinstall: reload-units.sh
  preremove: stop-unit.sh
  postremove: reload-units.sh

deb:
  compression: xz

rpm:
  compression: xz

overrides:
  deb:
    depends: [libc6 (>= 2.28), libibverbs1 (>= 28), librdmacm1 (>= 28), ibverbs-providers]
    suggests: [openssh-client]
  rpm:
    # By library, so that a vendor's own build of rdma-core will do. Its libibverbs holds the providers.
    depends:
      - libc.so.6(GLIBC_2.28)(64bit)
      - libibverbs.so.1(IBVERBS_1.8)(64bit)
      - librdmacm.so.1(RDMACM_1.2)(64bit)

contents:
  - { src: usr/bin/rdmabench, dst: /usr/bin/rdmabench }
  - { src: usr/libexec/rdmabench, dst: /usr/libexec/rdmabench, type: tree }
  - { src: usr/lib/systemd/system/rdmabench.service, dst: /usr/lib/systemd/system/rdmabench.service }
  - { src: usr/lib/systemd/system/rdmabench-monitor.service, dst: /usr/lib/systemd/system/rdmabench-monitor.service }
  - { src: usr/share/rdmabench, dst: /usr/share/rdmabench, type: tree }
  - { src: usr/share/doc/rdmabench, dst: /usr/share/doc/rdmabench, type: tree, packager: deb }
  - { src: usr/share/man/man1/*, dst: /usr/share/man/man1, packager: deb }
  - { src: usr/share/bash-completion/completions/rdmabench, dst: /usr/share/bash-completion/completions/rdmabench }
  - { src: usr/share/fish/vendor_completions.d/rdmabench.fish, dst: /usr/share/fish/vendor_completions.d/rdmabench.fish }
  - { src: usr/share/zsh/site-functions/_rdmabench, dst: /usr/share/zsh/site-functions/_rdmabench, packager: rpm }
  - { src: usr/share/zsh/site-functions/_rdmabench, dst: /usr/share/zsh/vendor-completions/_rdmabench, packager: deb }
  - { src: changelog.Debian.gz, dst: /usr/share/doc/rdmabench/changelog.Debian.gz, packager: deb }
  - { src: lintian-overrides, dst: /usr/share/lintian/overrides/rdmabench, packager: deb }
  - { dst: /usr/share/doc/rdmabench, type: dir, packager: rpm }
  - { dst: /usr/share/doc/rdmabench/docs, type: dir, packager: rpm }
  - { dst: /usr/share/doc/rdmabench/docs/concepts, type: dir, packager: rpm }
  - { dst: /usr/share/doc/rdmabench/docs/contributing, type: dir, packager: rpm }
  - { dst: /usr/share/doc/rdmabench/docs/guides, type: dir, packager: rpm }
  - { dst: /usr/share/doc/rdmabench/docs/reference, type: dir, packager: rpm }
  - { dst: /usr/share/doc/rdmabench/docs/start, type: dir, packager: rpm }
  # scripts/package adds the rpm's documents here, one by one, since nfpm marks no tree or pattern as such.
