title: Palisade can't do something that a control depends on
id: 40c93311-abdb-42e3-b578-aa18c63cb89a
status: experimental
description: A control, a sink or the disk is failing. The message says which.
author: The Palisade project
date: 2026-12-25
tags:
  - attack.defense-evasion
  - attack.t1562
logsource:
  product: palisade
detection:
  selection:
    metadata.event_code: finding.degraded
  condition: selection
falsepositives:
  - A full disk, or a receiver that is down
level: medium
