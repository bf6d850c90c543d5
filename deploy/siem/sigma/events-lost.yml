title: Events were lost
id: aa993780-8b96-44bb-a803-5525d10d913d
status: experimental
description: A flood of events can hide what a workload did meanwhile. Enforcement was not affected.
author: The Palisade project
date: 2026-12-25
tags:
  - attack.defense-evasion
  - attack.t1562.006
logsource:
  product: palisade
detection:
  selection:
    metadata.event_code: finding.loss
  condition: selection
falsepositives:
  - A receiver or an agent that was down for long
level: medium
