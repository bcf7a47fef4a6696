version: 1
# These have no backend, so Stepform keeps their state.
stacks:
  - path: applied
  - path: expired
  - path: failed
  - path: rejected
  - path: secret
  - path: waiting
