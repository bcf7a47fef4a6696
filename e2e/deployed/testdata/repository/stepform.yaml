version: 1
policies: [policy]
# These have no backend, so Stepform keeps their state.
stacks:
  - path: applied
  - path: counted
    workspaces: [a, b, c]
    variables: {name: "counted@{workspace}"}
  - path: decided
  - path: expired
  - path: failed
  - path: guarded
    wait_for: [{signal: go}]
  - path: impatient
    wait_for: [{signal: never, timeout: 3s}]
  - {path: killed, engine: terraform}
  - path: rejected
  - path: secret
  - path: waiting
