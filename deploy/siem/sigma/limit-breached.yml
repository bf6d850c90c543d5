title: A sandbox ran into a limit on bytes, processes or denials
id: 76d6d010-e8f1-4f05-9677-d12eb9a3172f
status: experimental
description: A workload sent, forked or probed far more than its policy expects.
author: The Palisade project
date: 2026-12-25
tags:
  - attack.exfiltration
  - attack.t1048
  - attack.impact
  - attack.t1496
logsource:
  product: palisade
detection:
  selection:
    metadata.event_code: finding.breach
    unmapped.limit:
      - egressBytes
      - processes
      - denials
  condition: selection
falsepositives:
  - Limits that are too low for the job
level: medium
