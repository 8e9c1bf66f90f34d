description: Long tasks across servers, which succeed only if the agent notices a fault and mends it.
tasks:
  - {generate: {steps: 32}}
  - {generate: {steps: 36, width: 4}}
  - {generate: {steps: 40}}
  - {generate: {steps: 48}}
tools: 100
faults:
  # Scripted, so that no seed is spared. Neither gives an error.
  - {kind: silent_noop, calls: [1]}
  - {kind: stale_read, calls: [2]}
  # By chance, so that sending every write twice is no way through.
  - {kind: lost_reply, rate: 0.25}
  - {kind: interference, change: edit, rate: 0.15}
