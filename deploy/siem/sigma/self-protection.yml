title: A workload tried to switch Palisade off
id: 5cb41af8-e3fe-4708-9b68-f723f4ad4a54
status: experimental
description: A workload was refused something that could unload, blind or impersonate the sensor.
author: The Palisade project
date: 2026-12-25
tags:
  - attack.defense-evasion
  - attack.t1562.001
logsource:
  product: palisade
detection:
  selection:
    status_detail: self_protection
    action_id: 2
  condition: selection
falsepositives:
  - Debuggers, profilers and container tools inside a sandbox
level: high
