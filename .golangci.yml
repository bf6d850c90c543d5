version: "2"

run:
  tests: true
  build-tags: [vmms, opensearch]
  allow-serial-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - godox
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        independent-layers:
          files: ["**/enforcer/**", "**/sensor/**", "**/exporters/**", "**/vmm/**", "!$test"]
          deny:
            - pkg: github.com/palisade-sandbox/palisade/enforcer$
              desc: &layers enforcer, sensor, exporters and vmm are usable without each other
            - pkg: github.com/palisade-sandbox/palisade/sensor$
              desc: *layers
            - pkg: github.com/palisade-sandbox/palisade/vmm$
              desc: *layers
        independent-of-exporters:
          files: ["**/enforcer/**", "**/sensor/**", "**/vmm/**", "!$test"]
          deny:
            - pkg: github.com/palisade-sandbox/palisade/exporters$
              desc: *layers
    errcheck:
      check-type-assertions: true
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    forbidigo:
      forbid:
        - pattern: ^(t|b|f|tb)\.Skip(f|Now)?$
          msg: a test that can't run fails
    gocritic:
      disabled-checks: [ifElseChain]
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    rules:
      # A failed close matters only after writing, and review has to check that case.
      - linters: [errcheck]
        text: Error return value of `.*[cC]lose` is not checked

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/palisade-sandbox/palisade]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
